"""INT8 weights in mode a8, and FP8 activations."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import error

N, K = 200, 300
E4M3 = ml_dtypes.float8_e4m3fn


def quantized(x, width):
    """Its E4M3 values and their scales, one for each `width` columns."""
    starts = np.arange(0, K, width)
    scales = np.maximum.reduceat(np.abs(x.astype("f4")), starts, -1) / np.float32(448)
    return (x * (1 / scales).repeat(width, -1)[..., :K]).astype(E4M3), scales


def fp8_weight(rng, device):
    codes = rng.normal(0, 80, (N, K)).clip(-448, 448).astype(E4M3)
    return tw.Weight(tw.Source.from_fp8(codes, rng.uniform(1e-4, 1e-3, (2, 3)).astype("f4")), device)


@pytest.fixture
def fp8(xp):
    if xp.name == "cupy":
        pytest.skip("CuPy has no FP8")
    return xp


@pytest.mark.parametrize(("compute", "width"), [("fp8", K), ("fp8_blocks", 128)])
@pytest.mark.parametrize("rows", [(), (5,), (2, 5), (2, 3, 5)])
def test_fp8_activations(fp8, rng, compute, width, rows):
    xp, weight = fp8, fp8_weight(rng, fp8.device)
    x = rng.standard_normal((*rows, K)).astype("f2")
    codes, scales = quantized(x, width)
    got, got_scales = tw.quantize_rows(xp(x), compute=compute)
    assert np.array_equal(xp.values(got), codes.astype("f8"))
    assert np.array_equal(xp.values(got_scales), scales if width == 128 else scales[..., 0])

    if tw.Context(xp.device).plugin in ("sm_75", "sm_80", "sm_86"):
        with pytest.raises(tw.Error, match="no kernel that multiplies fp8 weights in float8_e4m3fn"):
            tw.linear(xp(x), weight, compute=compute)
        return
    wanted = (codes.astype("f8") * scales.repeat(width, -1)[..., :K]) @ weight.dequantize(compute).T
    for _ in range(2):  # The second call of a kind takes a shorter way.
        assert error(xp.values(tw.linear(xp(x), weight, compute=compute)), wanted) < 1e-3
        assert error(xp.values(tw.linear(got, weight, x_scales=got_scales)), wanted) < 1e-3
        assert error(xp.values(tw.linear(got, weight, x_scales=xp(scales))), wanted) < 1e-3


def test_the_shape_of_the_scales_chooses_the_mode(rng):
    weight, x = fp8_weight(rng, "cpu"), rng.standard_normal((5, K)).astype("f2")
    for compute, width in [("fp8", K), ("fp8_blocks", 128)]:
        codes, scales = quantized(x, width)
        y = tw.linear(codes, weight, x_scales=np.asfortranarray(scales))
        assert y.dtype == np.float16
        assert np.array_equal(y, tw.linear(x, weight, compute=compute))
    static, _ = tw.quantize_rows(x, compute="fp8", scales=0.005)
    assert np.array_equal(
        tw.linear(static, weight, x_scales=0.005), tw.linear(x, weight, compute="fp8", x_scales=0.005)
    )

    with pytest.raises(tw.Error, match=r"expected \[M, 1\]"):
        tw.linear(codes, weight, compute="fp8", x_scales=scales)
    with pytest.raises(tw.Error, match="get their own scales"):
        tw.quantize_rows(x, compute="fp8_blocks", scales=0.005)
    with pytest.raises(ValueError, match="compute is 'a16'"):
        tw.quantize_rows(x, compute="a16")


@pytest.mark.parametrize("groups", [1, 3])
def test_int8_weights_in_mode_a8(xp, rng, groups):
    codes, scales = rng.integers(-128, 128, (N, K), np.int8), rng.uniform(1e-4, 1e-3, (N, groups)).astype("f4")
    source = tw.Source.from_compressed_tensors(codes, scales, (N, K), group_size=128 if groups > 1 else -1, bits=8)
    weight = tw.Weight(source, xp.device, measure_a8=True)
    used = weight.dequantize("a8")
    assert weight.a8_error == pytest.approx(error(used, weight.dequantize()), rel=1e-3)
    assert (weight.a8_error == 0) == (groups == 1)
    x = xp(rng.standard_normal((5, K)), "float16")
    rows, row_scales = map(xp.values, tw.quantize_rows(x))
    y = tw.linear(x, weight, compute="a8", dtype="float32")
    assert error(xp.values(y), rows * row_scales[:, None] @ used.T) < 1e-5
