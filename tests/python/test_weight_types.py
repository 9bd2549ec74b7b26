"""The weight types beside INT4, against the packages that produce them."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import error

N, K = 200, 512
GGUF_KINDS = [
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]


def check(weight, expected, xp, rng):
    assert np.array_equal(weight.dequantize(), expected)
    x = rng.standard_normal((5, K)).astype("f2")
    y = tw.linear(xp(x), weight, dtype="float32")
    assert error(xp.values(y), x.astype("f8") @ expected.T.astype("f8")) < 1e-3


@pytest.mark.parametrize("kind", GGUF_KINDS)
def test_gguf_types_equal_their_package(xp, rng, kind):
    gguf = pytest.importorskip("gguf")
    columns, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]

    def weights_of(blocks):
        with np.errstate(all="ignore"):
            return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])

    blocks = rng.integers(0, 256, (8 * N * K // columns, size), np.uint8)
    blocks = blocks[np.abs(weights_of(blocks)).max(1) < 1000][: N * K // columns].reshape(N, -1)
    check(tw.Weight.from_gguf(xp(blocks), kind, shape=(N, K)), weights_of(blocks), xp, rng)


@pytest.fixture
def producer():
    pytest.importorskip("compressed_tensors")
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    def weights_of(preset, levels, scales, **others):
        arguments = preset_name_to_scheme(preset, ["Linear"]).weights
        return dequantize(levels.float(), scales.float(), args=arguments, dtype=torch.float32, **others).numpy()

    return torch, weights_of


def test_fp4_equals_compressed_tensors(producer, xp, rng):
    torch, weights_of = producer
    from compressed_tensors.compressors.mx_utils import decompress_mx_scale
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

    codes = rng.integers(0, 256, (N, K // 2), np.uint8)
    levels = unpack_fp4_from_uint8(torch.from_numpy(codes), N, K)

    exponents = rng.integers(115, 125, (N, K // 32), np.uint8)
    expected = weights_of("MXFP4A16", levels, decompress_mx_scale(torch.from_numpy(exponents)))
    for layout in (codes, codes.reshape(N, K // 32, 16)):
        check(tw.Weight(tw.Source.from_mxfp4(xp(layout), exponents)), expected, xp, rng)

    scales = torch.from_numpy(rng.integers(0, 127, (N, K // 16), np.uint8)).view(torch.float8_e4m3fn)
    divisor = torch.tensor([rng.uniform(1e3, 1e4)])
    source = tw.Source.from_nvfp4(codes, scales, divisor, writer="compressed_tensors")
    check(tw.Weight(source, xp.device), weights_of("NVFP4A16", levels, scales, global_scale=divisor), xp, rng)


@pytest.mark.parametrize(("preset", "shape"), [("FP8", (1,)), ("FP8_DYNAMIC", (N, 1)), ("FP8_BLOCK", (2, 4))])
def test_fp8_equals_compressed_tensors(producer, xp, rng, preset, shape):
    torch, weights_of = producer
    codes = torch.from_numpy(rng.normal(0, 80, (N, K)).clip(-448, 448)).to(torch.float8_e4m3fn)
    scales = torch.from_numpy(rng.uniform(1e-4, 1e-3, shape).astype("f4"))
    check(tw.Weight(tw.Source.from_fp8(codes, scales), xp.device), weights_of(preset, codes, scales), xp, rng)


def test_int8_equals_compressed_tensors(producer, xp, rng):
    torch, weights_of = producer
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    codes = torch.from_numpy(rng.integers(-128, 128, (N, K), np.int8))
    for preset, groups, stored in [("W8A8", 1, codes), ("W8A16", K // 128, pack_to_int32(codes, 8))]:
        scales = torch.from_numpy(rng.uniform(1e-4, 1e-3, (N, groups))).bfloat16()
        source = tw.Source.from_compressed_tensors(stored, scales, (N, K), bits=8)
        check(tw.Weight(source, xp.device), weights_of(preset, codes, scales), xp, rng)


def test_gptq_of_eight_bits(xp, rng):
    codes = rng.integers(0, 256, (N, K), np.uint8)
    zeros = rng.integers(100, 156, (K // 128, N), np.uint8)
    scales = rng.uniform(1e-4, 1e-3, zeros.shape).astype("f2")
    weight = tw.Weight.from_gptq(xp(codes.view("i4").T), (zeros - 1).view("i4"), scales, bits=8)
    check(weight, (codes.astype("f4") - zeros.T.repeat(128, 1)) * scales.T.repeat(128, 1), xp, rng)


def nf4_source(rng):
    """With double quantization. Its levels are the library's own, which a real checkpoint's slice confirms."""
    levels = tw.Weight(tw.Source("nf4", (1, 16), np.arange(8, dtype="u1") * 0x22 + 1, np.ones(1, "f4"))).dequantize()[0]
    codes = rng.integers(0, 16, N * K, np.uint8)
    absmax = rng.integers(0, 256, N * K // 64, np.uint8)
    nested_map = np.linspace(-1, 1, 256, dtype="f4")
    nested = rng.uniform(0.01, 0.02, -(-len(absmax) // 256)).astype("f4")
    scales = nested_map[absmax] * nested.repeat(256)[: len(absmax)] + np.float32(0.05)
    packed = (codes[::2] << 4 | codes[1::2])[:, None]
    source = tw.Source.from_nf4(
        packed, absmax, (N, K), levels, nested_absmax=nested, nested_quant_map=nested_map, nested_offset=0.05
    )
    return source, (levels[codes] * scales.repeat(64)).reshape(N, K)


def test_nf4(xp, rng):
    source, expected = nf4_source(rng)
    check(tw.Weight(source, xp.device), expected, xp, rng)
    with pytest.raises(ValueError, match="go together"):
        tw.Source.from_nf4(source.codes, source.scales, (N, K), source.levels, nested_absmax=source.nested_scales)
    with pytest.raises(tw.Error, match=r"quant_map\[0\] is 1"):
        tw.Weight(tw.Source.from_nf4(source.codes, source.scales, (N, K), -source.levels))


def test_a_torch_layer_saves_any_type(rng, tmp_path):
    torch = pytest.importorskip("torch")
    from tilewright.torch import Linear

    fp8 = rng.normal(0, 50, (N, K)).astype(ml_dtypes.float8_e4m3fn)
    sources = [nf4_source(rng)[0], tw.Source.from_fp8(fp8, np.full(1, 0.01, "f4"))]
    x = torch.randn(3, K)
    for source, other in zip(sources, reversed(sources), strict=True):
        layer, loaded = Linear(source), Linear(other)
        torch.save(layer.state_dict(), tmp_path / "layer.pt")
        loaded.load_state_dict(torch.load(tmp_path / "layer.pt"))
        assert torch.equal(loaded(x), layer(x))
