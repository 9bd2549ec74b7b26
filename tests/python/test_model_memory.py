"""What saves a model's memory: quantized weights in every block, an FP8 cache, and the check before loading."""

import gc
import re
import weakref

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from families import VOCABULARY, build, their_logits, transformers
from models import (
    compressed,
    compressed_tensors,
    decoded_logits,
    edit_json,
    load_tensors,
    logits_of,
    random_model,
    read_json,
    save_model,
    save_tensors,
    transformers_model,
    twm,
)
from reference import Layer, error

TOKENS = list(range(3, 43))
FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True, "dynamic": False}


def quantized_twins(tmp_path, case, wanted, **changes):
    """A checkpoint whose wanted matrices have 4 bits, and a dense one with the same weights."""
    rng, dense = np.random.default_rng(0), tmp_path / "dense"
    build(dense, case, 1, **changes)
    exact, packed = load_tensors(dense), load_tensors(dense)
    for name in [name for name in exact if exact[name].ndim == 2 and re.search(wanted, name)]:
        layer = Layer(rng, *packed.pop(name).shape, 16)
        exact[name], module = layer.values.astype("f4"), name.removesuffix(".weight")
        parts = compressed_tensors(layer, np.arange(layer.codes.shape[1]) // 16)
        packed |= {f"{module}.{part}": tensor for part, tensor in parts.items() if part != "weight_g_idx"}
    save_tensors(dense / "model.safetensors", exact)
    settings = compressed({"targets": ["Linear", "Embedding"]}, group_size=16)
    config = read_json(dense / "config.json") | {"quantization_config": settings}
    return save_model(tmp_path / "packed", config, packed), dense


@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        ("phi3", "_proj|lm_head|embed_tokens"),
        ("gemma3", "[qk]_proj|gate_proj|embed_tokens"),
        ("qwen3_5-experts", r"_proj\.|in_proj_(qkv|z)"),
        ("deepseek_v3", "_proj"),
    ],
)
def test_quantized_matrices_in_every_block(tmp_path, case, wanted):
    packed, dense = quantized_twins(tmp_path, case, wanted)
    exact, model = their_logits(transformers_model(dense), TOKENS), twm.Model(packed, "cpu", dtype="float32")
    assert error(decoded_logits(model, TOKENS, 30), exact[29:]) < 1e-4
    assert model.bits_per_weight < 0.75 * twm.Model(dense, "cpu").bits_per_weight == 24
    if case == "gemma3":  # Each of its products has a dense part, and so lacks mode a8.
        with pytest.raises(ValueError, match=r"no product of .* has only INT4 or INT8 weights"):
            twm.Model(packed, "cpu", compute="a8")
    else:
        assert 1e-3 < np.median(list(map(error, logits_of(packed, TOKENS, dtype="float32", compute="a8"), exact))) < 0.1


def test_mode_a8_leaves_other_types_in_a16(tmp_path):
    """Q, K and V are of two types, and so are the first layer's experts, whose down projections are dense."""
    packed, dense = quantized_twins(tmp_path, "qwen3_moe", r"[qo]_proj|0\.mlp.*(gate|up)_proj|layers\.1\.mlp\.experts")
    model = twm.Model(packed, "cpu", dtype="float32", compute="a8")
    assert 1e-3 < np.median(list(map(error, np.concatenate(list(model.score(TOKENS))), logits_of(dense, TOKENS)))) < 0.1
    device, (steps, _) = model._network._device, model._network._passes.scoring(1)
    attrs = {plan: key[1] for key, plan in device._plans.items()}
    kinds = {"linear": tw.abi.LinearAttrs, "moe": tw.abi.ExpertAttrs}
    modes = [kinds[p.operation].from_buffer_copy(attrs[p]).compute for p, _ in steps if p.operation in kinds]
    # In each layer QKV, the output and the experts; then the head.
    assert [at for at, mode in enumerate(modes) if mode == tw.abi.COMPUTE_A8] == [1, 4, 5]


def test_a_tied_head_shares_the_packed_embedding(tmp_path, monkeypatch):
    packed, _ = quantized_twins(tmp_path, "gemma3", "embed_tokens")
    shapes, create = [], tw.Weight.__init__
    monkeypatch.setattr(tw.Weight, "__init__", lambda own, *a, **k: create(own, *a, **k) or shapes.append(own.shape))
    twm.Model(packed, "cpu")
    assert shapes == [(VOCABULARY, 64)]


def with_cache_scales(folder, keys, values):
    scales = {
        f"model.layers.{index}.self_attn.{name}_scale": np.array([scale * (index + 1)], "f4")
        for index in range(2)
        for name, scale in (("k", keys), ("v", values))
    }
    save_tensors(folder / "model.safetensors", load_tensors(folder) | scales)
    settings = {"quant_method": "compressed-tensors", "format": "dense", "kv_cache_scheme": FP8_CACHE}
    edit_json(folder / "config.json", quantization_config=settings)


def test_an_fp8_cache_takes_its_stored_scales(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    torch, llama = pytest.importorskip("torch"), transformers.models.llama.modeling_llama
    theirs, attend = transformers_model(random_model(tmp_path, rng, dtype="float32")), llama.eager_attention_forward
    plain, scales = their_logits(theirs, TOKENS), (0.002, 0.001)  # So small that they clip.

    def rounded(tensor, scale):
        stored = (tensor.numpy() / np.float32(scale)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
        return torch.from_numpy(stored.astype("f4") * np.float32(scale))

    def through_fp8(module, q, k, v, *more, **named):
        k, v = (rounded(tensor, scale * (module.layer_idx + 1)) for tensor, scale in zip((k, v), scales, strict=True))
        return attend(module, q, k, v, *more, **named)

    monkeypatch.setattr(llama, "eager_attention_forward", through_fp8)
    wanted = their_logits(theirs, TOKENS)
    assert 1e-3 < error(logits_of(tmp_path, TOKENS, cache_dtype="float8_e4m3fn"), plain) < 0.1 < error(wanted, plain)
    with_cache_scales(tmp_path, *scales)
    model = twm.Model(tmp_path, "cpu")
    assert model.cache_dtype == "float8_e4m3fn" and error(decoded_logits(model, TOKENS, 30), wanted[29:]) < 5e-3
    assert error(logits_of(tmp_path, TOKENS, cache_dtype="float32"), plain) < 1e-4


def test_a_latent_cache_has_the_keys_scale_for_both(tmp_path):
    wanted = their_logits(build(tmp_path, "deepseek_v3", 1), TOKENS)
    with_cache_scales(tmp_path, 0.02, 5)
    assert 1e-3 < np.median(list(map(error, logits_of(tmp_path, TOKENS), wanted))) < 0.1


@pytest.mark.parametrize("case", ["gemma4-experts", "qwen3_5-experts"])
def test_a_model_that_cannot_fit_is_refused_before_loading(tmp_path, monkeypatch, case):
    build(tmp_path, case, 1)
    checkpoint, options = twm.Checkpoint(tmp_path), {"dtype": "float16", "max_sequences": 4, "chunk": 256}
    with monkeypatch.context() as patch, pytest.raises(tw.Error, match=r"cpu has 1,000$") as caught:
        patch.setattr(twm._device.Device, "memory_size", lambda _: 1000)
        patch.delattr(twm.Checkpoint, "_read")
        twm.Model(checkpoint, "cpu", **options)
    assert caught.value.status == tw.abi.ERROR_OUT_OF_MEMORY
    figures = re.search(r"needs about (\S+) bytes.* (\S+) for the kernels' workspace", str(caught.value)).groups()
    named, workspace = (int(figure.replace(",", "")) for figure in figures)

    sizes, allocate, stack = [], tw.Context.allocate, tw.Stack.__init__
    monkeypatch.setattr(tw.Context, "allocate", lambda own, size: sizes.append(size) or allocate(own, size))
    monkeypatch.setattr(tw.Stack, "__init__", lambda own, *a, **k: stack(own, *a, **k) or sizes.append(own.memory_size))
    model = twm.Model(checkpoint, "cpu", **options)
    list(model.score([1]))
    list(twm.generate(model, [1], 2, temperature=1))
    allocated = sum(tensor.shape[0] for tensor in model._network._device._workspaces)
    assert named - workspace == pytest.approx(sum(sizes) - allocated, rel=0.05) and workspace > 4 * VOCABULARY * 64

    def exhausted(*_):
        raise tw.Error("out of memory", tw.abi.ERROR_OUT_OF_MEMORY)

    monkeypatch.setattr(twm.Checkpoint, "_read", exhausted)
    with pytest.raises(tw.Error, match=f"needs about {named:,} bytes.* too little .* free"):
        twm.Model(checkpoint, "cpu", **options)


def test_layers_with_a_window_keep_little_more_than_it(tmp_path, rng):
    folder = random_model(tmp_path, rng, "mistral", "float32", sliding_window=9, max_position_embeddings=2**20)
    model = twm.Model(folder, "cpu", max_tokens=2**16, max_sequences=3, chunk=56)
    caches = [tensor.shape for tensor in model._network._runtime._memory.values() if len(tensor.shape) == 4]
    assert caches == [(3, 64, 2, 32)] * 4
    tokens = rng.integers(272, size=200)
    assert error(np.concatenate(list(model.score(tokens))), logits_of(folder, tokens, max_tokens=200)) < 1e-5


def test_the_devices_own_size_is_the_bound(tmp_path, rng):
    folder = random_model(tmp_path, rng, max_position_embeddings=2**30)
    with pytest.raises(tw.Error, match=f"for caches and buffers.*cpu has {tw.devices()['cpu'].memory_size:,}"):
        twm.Model(folder, "cpu", max_tokens=2**30, max_sequences=1024)


def test_a_models_memory_is_freed_with_it(tmp_path, rng):
    model = twm.Model(random_model(tmp_path, rng), "cpu", max_sequences=2)
    twm.generate_many(model, [[1], [2, 3]], 3, temperature=1)
    memory = weakref.ref(model._network._runtime)
    gc.disable()  # A cycle would hold a GPU's memory until some later collection.
    try:
        del model
        assert memory() is None
    finally:
        gc.enable()
