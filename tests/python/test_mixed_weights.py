"""Weights from sources of different types, and their rows."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import ACTIVATIONS, Layer, error, sparse

K = 256


def qkv(rng, xp=np.asarray):
    """Sources of INT4, FP8 and BF16, and their values."""
    q = Layer(rng, 72, K)
    k = rng.normal(0, 60, (40, K)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    v = rng.normal(0, 0.06, (24, K)).astype(ml_dtypes.bfloat16)
    sources = [q.source(), tw.Source.from_fp8(k, np.full(1, 2**-10, "f4")), tw.Source.from_dense(xp(v.astype("f4")))]
    return sources, np.concatenate([q.values, k.astype("f8") / 1024, v.astype("f8")])


def test_sources_of_different_types(xp, rng):
    sources, values = qkv(rng, xp)
    weight = tw.Weight(sources, xp.device)
    assert weight.shape == values.shape
    assert np.array_equal(weight.dequantize(), values)
    x, bias = rng.standard_normal((2, 5, K)).astype("f2"), rng.standard_normal(136).astype("f2")
    sums = x.astype("f8") @ values.T + bias
    for _ in range(2):  # The second call of a kind takes a shorter way.
        assert error(xp.values(tw.linear(xp(x), weight, xp(bias))), sums) < 1e-3
    y, mask = tw.linear(xp(x), weight, xp(bias), dropout=0.5, seed=3, return_mask=True)
    assert np.array_equal(xp.values(mask), tw.epilogue(sums.astype("f4"), dropout=0.5, seed=3, return_mask=True)[1])
    assert error(xp.values(y), 2 * sums * xp.values(mask)) < 1e-3
    gated = tw.linear(xp(x), tw.Weight(sources, xp.device, gated=True), xp(bias), "silu")
    assert error(xp.values(gated), ACTIVATIONS["silu"](sums[..., :68]) * sums[..., 68:]) < 1e-3


def test_weights_that_are_cut_differently_get_their_own_plans(rng):
    values = rng.standard_normal((32, K)).astype("f2")
    first, second = tw.Source.from_dense(values), tw.Source.from_dense(values.astype(ml_dtypes.bfloat16))
    x = rng.standard_normal((3, K)).astype("f4")
    for cut in (8, 24):
        weight = tw.Weight([first.shard(slice(cut)), second.shard(slice(cut, None))])
        assert error(tw.linear(x, weight), x.astype("f8") @ weight.dequantize().T) < 1e-5


def test_gather_from_a_weight(xp, rng):
    sources, values = qkv(rng)
    weight = tw.Weight(sources, xp.device)
    rows = np.array([135, 0, -1, 80, 136, 71], "i4")
    wanted = np.where(((rows >= 0) & (rows < 136))[:, None], values[rows % 136], 0)
    assert np.array_equal(xp.values(tw.gather(weight, xp(rows))), wanted)
    assert np.array_equal(xp.values(tw.gather(weight, xp(rows), dtype="float16")), wanted.astype("f2"))


def test_gather_counts_and_refuses(rng):
    layer = Layer(rng)
    weight, rows, skipped = layer.weight(), np.array([1, 72, 99]), np.zeros(1, "i8")
    out = np.full((3, K), np.nan, "f4")
    assert tw.gather(weight, rows, skipped=skipped, out=out) is out
    assert np.array_equal(out, np.concatenate([layer.values[1:2], np.zeros((2, K))]))
    assert skipped == 2
    with pytest.raises(tw.Error, match="out has type int32"):
        tw.gather(weight, rows, dtype="int32")
    weight.ortho = sparse(rng, weight.shape)[0]
    with pytest.raises(ValueError, match="Ortho stream"):
        tw.gather(weight, rows)
    weight.close()
    with pytest.raises(ValueError, match="closed"):
        tw.gather(weight, rows)


def test_what_is_refused_is_named(rng):
    sources, _ = qkv(rng)
    with pytest.raises(tw.Error, match=r"int4 \(72 rows\) \+ fp8 \(40 rows\) \+ float32 \(24 rows\) takes no Ortho"):
        tw.Weight(sources, ortho=sparse(rng, (136, K))[0])
    with pytest.raises(tw.Error, match="type fp8 has no mode a8"):
        tw.linear(np.ones((1, K), "f2"), tw.Weight(sources), compute="a8")
    values = np.ones((4, K), "f2")
    values[2, 7] = np.inf
    with pytest.raises(tw.Error, match=r"sources\[1\]: values\[2, 7\] is inf"):
        tw.Weight([sources[0], tw.Source.from_dense(values)])
    with pytest.raises(ValueError, match="kind is 'iq3_s'"):
        tw.Source.from_gguf(bytes(110), "IQ3_S", (1, 256))


def test_a_torch_layer_takes_them_and_gather_tells_autograd(rng):
    torch = pytest.importorskip("torch")
    from tilewright.torch import Linear

    (sources, values), x = qkv(rng), torch.randn(3, K)
    loaded = Linear(qkv(rng)[0])
    loaded.load_state_dict(Linear(sources).state_dict())
    assert error(loaded(x).numpy(), x.double().numpy() @ values.T) < 1e-5

    table = tw.Weight(tw.Source.from_dense(torch.ones(2, K, requires_grad=True)))
    with pytest.raises(RuntimeError, match="gather"):
        tw.gather(table, torch.tensor([1])).sum().backward()
