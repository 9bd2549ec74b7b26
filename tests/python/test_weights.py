"""Import, shards and the quantizer."""

import logging

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, error, pack_nibbles, sparse


def gptq(layer, less=1):
    return pack_nibbles(layer.codes).T, pack_nibbles(layer.zeros.T - less), layer.scales.T


def test_every_format_is_exact(xp, rng):
    layer = Layer(rng)
    awq = (0, 2, 4, 6, 1, 3, 5, 7)
    g_idx = rng.permutation(np.arange(256, dtype=np.int32) // 128)
    pairs = layer.codes[:, 0::2] | layer.codes[:, 1::2] << 4
    signed = layer.zeros.astype(np.int8) - 8
    weights = [
        tw.Weight.from_codes(xp(layer.codes), xp(layer.scales), xp(layer.zeros)),
        tw.Weight.from_gptq(*map(xp, gptq(layer))),
        tw.Weight.from_gptq(*gptq(layer, 0), version=2, device=xp.device),
        tw.Weight.from_awq(xp(pack_nibbles(layer.codes.T, awq)), pack_nibbles(layer.zeros.T, awq), layer.scales.T),
        tw.Weight(
            tw.Source.from_compressed_tensors(pack_nibbles(layer.codes), xp(layer.scales), xp([72, 256]), signed)
        ),
        tw.Weight(tw.Source.from_onnx(xp(pairs.reshape(72, 2, 64)), layer.scales, (72, 256), layer.zeros.astype("f2"))),
    ]
    for weight in weights:
        assert (weight.shape, weight.device) == ((72, 256), xp.device)
        assert np.array_equal(weight.dequantize(), layer.values)
    assert np.array_equal(tw.Weight.from_gptq(*gptq(layer), xp(g_idx)).dequantize(), layer.weights(g_idx))


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tobytes])
def test_gguf(rng, wrap):
    layer = Layer(rng, group_size=32)
    layer.zeros[:] = 8
    codes = layer.codes.reshape(72, 8, 2, 16)
    blocks = np.concatenate([layer.scales[..., None].view(np.uint8), codes[:, :, 0] | codes[:, :, 1] << 4], -1)
    weight = tw.Weight.from_gguf(wrap(blocks.reshape(72, -1)), "q4_0", shape=(72, 256))
    assert np.array_equal(weight.dequantize(), layer.weights(np.arange(256) // 32))


def test_shards_and_concatenation(rng):
    first, second = Layer(rng), Layer(rng, n=10, group_size=32)
    part = first.source().shard(slice(8, None), slice(50, 250)).shard(rows=slice(-5))
    both = tw.Weight([part, second.source().shard(columns=slice(200))])
    assert np.array_equal(both.dequantize(), np.vstack([first.values[8:-5, 50:250], second.values[:, :200]]))
    with pytest.raises(ValueError, match="rows is"):
        part.shard(rows=slice(3, 3))


def test_the_stream_is_added_replaced_and_removed(xp, rng):
    layer = Layer(rng)
    (csr, dense), (other, other_dense) = sparse(rng, (72, 256)), sparse(rng, (72, 256))
    weight = tw.Weight.from_codes(layer.codes, layer.scales, layer.zeros, ortho=tuple(map(xp, csr)), device=xp.device)
    assert weight.ortho.entries == len(csr[1])
    assert error(weight.dequantize(ortho_alpha=0.5), layer.values + dense / 2) < 1e-7
    weight.ortho = other
    assert error(weight.dequantize(), layer.values + other_dense) < 1e-7
    weight.ortho = None
    assert np.array_equal(weight.dequantize(), layer.values)
    assert error(weight.dequantize("a8"), layer.values) == pytest.approx(layer.weight(measure_a8=True).a8_error, 1e-3)


def test_quantize(xp, rng):
    matrix = xp(rng.standard_t(5, (64, 300)), "bfloat16")
    exact = xp.values(matrix)
    x = rng.normal(size=(2, 3, 50, 300)) * np.where(np.arange(300) % 50 == 0, 30, 1)
    plain = tw.quantize(matrix)
    assert plain.device == xp.device and 0.05 < error(plain.dequantize(), exact) < 0.15
    corrected = tw.quantize(matrix, ortho_density=0.01)
    assert corrected.ortho.entries == 192 and error(corrected.dequantize(), exact) < error(plain.dequantize(), exact)
    calibrated = tw.quantize(matrix, group_size=128, ortho_density=0.01, calibration=[xp(x, "float32")] * 2)
    assert error(x @ calibrated.dequantize().T, x @ exact.T) < 0.8 * error(x @ corrected.dequantize().T, x @ exact.T)


@pytest.mark.parametrize("sizes", [(1e-8, 1e-8), (1e-8, 1), (1e6, 1)])
def test_quantize_serves_rows_of_any_size(rng, sizes):
    matrix = (rng.normal(size=(2, 512)) * np.array(sizes)[:, None]).astype("f4")
    weight = tw.quantize(matrix, calibration=iter([rng.normal(size=(9, 512)).astype("f4")]))
    for got, row in zip(weight.dequantize(), matrix, strict=True):
        assert error(got, row.astype("f8")) < 0.15


def test_quantize_keeps_float16_scales_where_they_serve_or_are_asked_for(rng):
    matrix = rng.normal(size=(64, 512)).astype("f4")
    matrix[3] = 0
    assert tw.quantize(matrix).memory_size < tw.quantize(matrix, scale_dtype="float32").memory_size
    with pytest.raises(tw.Error, match="use scales of bfloat16 or float32"):
        tw.quantize(matrix * 1e-8, scale_dtype="float16")


@pytest.mark.parametrize(("group_size", "symmetric"), [(32, False), (-1, True), (512, False)])
def test_quantized_arrays_are_what_they_report(rng, group_size, symmetric):
    matrix = rng.normal(size=(20, 301)).astype(np.float32)
    arrays = tw.quantize_arrays(matrix, group_size, 0.01, symmetric=symmetric, selection="outliers")
    assert (arrays.zeros is None) == symmetric
    weight = tw.Weight(arrays.source(), ortho=arrays.ortho)
    assert error(weight.dequantize(), matrix) == pytest.approx(arrays.error, 1e-3)
    assert error(weight.dequantize(ortho_alpha=0), matrix) == pytest.approx(arrays.base_error, 1e-3)


def test_smoothing_helps_mode_a8(rng):
    loud = np.where(np.arange(256) % 64 == 0, 100, 1)
    x, matrix = (rng.normal(size=(99, 256)) * loud).astype("f4"), (rng.normal(size=(64, 256)) / loud).astype("f4")
    smoothing, scale = tw.calibrate(x, matrix)
    assert scale == pytest.approx(np.abs(x / smoothing).max() / 127, 1e-3)
    assert tw.calibrate(x) == (None, pytest.approx(np.abs(x).max() / 127, 1e-3))
    smooth = tw.linear(x, tw.quantize(matrix, smoothing=smoothing), compute="a8", smoothing=smoothing, x_scales=scale)
    assert error(smooth, x @ matrix.T) < error(tw.linear(x, tw.quantize(matrix), compute="a8"), x @ matrix.T) / 2


def test_overwritten_zeros_are_refused_unless_trusted(rng):
    layer = Layer(rng)
    qweight, qzeros, scales = gptq(layer)
    qzeros[0, 0] = -1
    with pytest.raises(tw.Error, match="gptq_writer"):
        tw.Weight.from_gptq(qweight, qzeros, scales)
    with pytest.raises(tw.Error, match="AutoGPTQ overwrote"):
        tw.Weight.from_gptq(qweight, qzeros, scales, writer="autogptq")
    layer.zeros[:8, 0] = 0
    trusted = tw.Weight.from_gptq(qweight, qzeros, scales, writer="autogptq", trust_zeros=True)
    assert error(trusted.dequantize(), layer.weights(np.arange(256) // 128)) < 1e-6


def test_warnings_reach_the_logger(rng, caplog):
    layer, orders = Layer(rng, 8, 2048), [rng.permutation(2048).astype("i4") // 128 for _ in range(2)]
    with caplog.at_level(logging.WARNING, "tilewright"):
        tw.Weight([tw.Source.from_codes(layer.codes, layer.scales, g_idx=order) for order in orders])
    assert "pad it to" in caplog.text
