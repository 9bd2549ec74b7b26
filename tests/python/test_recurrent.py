"""The causal convolution, the gated delta rule and the gated norm, against the layer of transformers that they make."""

import numpy as np
import pytest

import tilewright as tw


def test_the_three_make_qwen3_5s_layer(device, rng):
    torch = pytest.importorskip("torch")
    qwen = pytest.importorskip("transformers.models.qwen3_5.modeling_qwen3_5")
    torch.manual_seed(int(rng.integers(2**31)))
    sizes = {"linear_key_head_dim": 16, "linear_value_head_dim": 24, "linear_num_key_heads": 2}
    layer = qwen.Qwen3_5GatedDeltaNet(qwen.Qwen3_5TextConfig(hidden_size=32, linear_num_value_heads=6, **sizes), 0)
    layer.requires_grad_(False)
    layer.A_log.uniform_(-4, 0)  # A long memory, so that a lost state shows.
    layer.norm.weight.normal_()
    prompts = [torch.randn(length, 32) for length in (70, 5)]
    wanted = [layer(prompt[None])[0] for prompt in prompts]

    layer.to(device)
    recent = torch.full((3, 3, layer.conv_dim), torch.nan, device=device)
    states = torch.full((3, 6, 16, 24), torch.nan, device=device)
    done = [0, 0]
    for counts in ([40, 0], [1, 2], [29, 3]):
        parts = [slice(first, first + count) for first, count in zip(done, counts, strict=True)]
        done = [part.stop for part in parts]
        x = torch.cat([prompt[part] for prompt, part in zip(prompts, parts, strict=True)]).to(device)
        indices = ([2, 0], [0, counts[0], len(x)], done)
        batch = [torch.tensor(each, dtype=torch.int32, device=device) for each in indices]
        mixed = tw.causal_conv(layer.in_proj_qkv(x), layer.conv1d.weight[:, 0], recent, *batch)
        q, k, v = (
            part.unflatten(1, (heads, -1)) for part, heads in zip(mixed.split([32, 32, 144], 1), (2, 2, 6), strict=True)
        )
        gates = layer.in_proj_a(x), layer.in_proj_b(x)
        y = tw.delta_rule(q, k, v, *gates, states, *batch, a_log=layer.A_log, dt_bias=layer.dt_bias)
        y = tw.rms_norm(y, layer.norm.weight, gate=layer.in_proj_z(x).view(y.shape))
        expected = torch.cat([whole[part] for whole, part in zip(wanted, parts, strict=True)])
        torch.testing.assert_close(layer.out_proj(y.flatten(1)).cpu(), expected, rtol=1e-3, atol=1e-4)
    assert states[1].isnan().all()
    assert recent[1].isnan().all()


def test_rows_of_a_bad_slot_are_zeros_and_counted(mutable, rng):
    xp = mutable
    q, gates = xp(rng.normal(size=(3, 1, 4)), "float32"), xp(np.full((3, 1), -0.5), "float32")
    states, skipped = xp(np.ones((1, 1, 4, 4)), "float32"), xp([0], "int32")
    batch = xp([1, 0], "int64"), xp([0, 2, 3], "int32")
    y = xp.values(tw.delta_rule(q, q, q, gates, -gates, states, *batch, skipped=skipped))
    assert not y[:2].any()
    assert y[2].all()
    assert xp.values(skipped) == 1


def test_misuse_names_the_argument():
    q, gates, states = np.ones((2, 1, 4), "f"), np.ones((2, 1), "f"), np.ones((1, 1, 4, 4), "f")
    batch = np.zeros(1, "i"), np.array([0, 2], "i")
    with pytest.raises(ValueError, match=r"q has shape \(2, 1\)"):
        tw.delta_rule(gates, q, q, gates, gates, states, *batch)
    with pytest.raises(ValueError, match="scale is 0"):
        tw.delta_rule(q, q, q, gates, gates, states, *batch, scale=0)
    with pytest.raises(tw.Error, match="states has type float16"):
        tw.delta_rule(q, q, q, gates, gates, states.astype("e"), *batch)
    assert (states == 1).all()
