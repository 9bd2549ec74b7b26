"""Attention and the decoder's glue, on every framework's arrays, against FP64."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import TOLERANCES, error

BLOCK, HEADS, SIZE = 4, 2, 64
LENGTHS, STARTS = [23, 9, 0, 40], [0, 23, 24, 24, 29]  # Prefill, decode, nothing, and a later chunk.


def attention(q, keys, values, table, window, scale):
    y, lse = np.zeros(q.shape), np.zeros(q.shape[:2])
    for sequence, length in enumerate(LENGTHS):
        for row in range(STARTS[sequence], STARTS[sequence + 1]):
            end = length - (STARTS[sequence + 1] - 1 - row)
            seen = np.arange(max(end - (window or end), 0), end)
            k, v = (np.repeat(c[table[sequence, seen // BLOCK], seen % BLOCK], 3, 1) for c in (keys, values))
            weights = np.exp(np.einsum("hd,thd->ht", q[row], k) * scale)
            y[row], lse[row] = np.einsum("ht,thd->hd", weights, v) / weights.sum(1)[:, None], np.log(weights.sum(1))
    return y, lse


def laid_out(keys, values, layout):
    if layout == "split":
        keys = keys.reshape(*keys.shape[:3], -1, 16 // keys.itemsize).transpose(0, 2, 3, 1, 4)
        return keys.copy(), values.transpose(0, 2, 3, 1).copy()
    return [cache.transpose(0, 2, 1, 3).copy() if layout == "hnd" else cache for cache in (keys, values)]


@pytest.mark.parametrize(
    ("layout", "dtype", "fp8", "options"),
    [
        ("nhd", "float16", None, {}),
        ("hnd", "bfloat16", None, {"window": 7}),
        ("split", "float16", None, {"scale": 0.05}),
        ("nhd", "float16", "e4m3", {"window": 1}),
        ("hnd", "bfloat16", "e5m2", {}),
    ],
)
def test_paged_attention(xp, rng, layout, dtype, fp8, options):
    stored = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", None: dtype}[fp8]
    keys, values = rng.normal(size=(2, 40, BLOCK, HEADS, SIZE)).astype(getattr(ml_dtypes, stored, stored))
    table = rng.permutation(40).reshape(4, 10)
    q = xp(rng.normal(size=(29, 3 * HEADS, SIZE)), dtype)
    caches = [xp(cache.view(np.uint8) if fp8 else cache) for cache in laid_out(keys, values, layout)]
    indices = [xp(array, "int32") for array in (table, LENGTHS, STARTS)]
    scales = {"k_scale": 0.5, "v_scale": xp([0.25, 2], "float32"), "fp8": fp8} if fp8 else {}
    y, lse = tw.paged_attention(q, *caches, *indices, layout, return_lse=True, **scales, **options)

    keys, values = keys.astype("f8") * (0.5 if fp8 else 1), values.astype("f8") * ([[0.25], [2]] if fp8 else 1)
    wanted = attention(xp.values(q), keys, values, table, options.get("window"), options.get("scale", SIZE**-0.5))
    assert (type(y), y.dtype) == (type(q), q.dtype)
    assert error(xp.values(y), wanted[0]) < TOLERANCES[dtype] and error(xp.values(lse), wanted[1]) < TOLERANCES[dtype]


def test_attention_reads_what_kv_write_wrote(mutable, rng):
    fused = mutable(rng.normal(size=(3, 3, SIZE)), "float16")
    caches = [mutable(np.full((2, BLOCK, 1, SIZE), np.nan), "float16") for _ in range(2)]
    tw.kv_write(fused[:, 1:2], fused[:, 2:], *caches, mutable([4, 5, 6]))
    out = mutable(np.full((3, 1, SIZE), 7), "float32")
    indices = [mutable(array, "int32") for array in ([[1]], [2], [0, 2])]
    assert tw.paged_attention(fused[:, :1], *caches, *indices, window=1, out=out) is out
    assert error(mutable.values(out)[:2], mutable.values(fused)[:2, 2:]) < 1e-3 and (mutable.values(out)[2] == 7).all()


def test_gather(xp, rng):
    x = xp(rng.normal(size=(11, 3, 50)), "bfloat16")
    y = tw.gather(x, xp([10, -1, 0, 11, 0], "int32"), dtype="float32")
    assert np.array_equal(xp.values(y), xp.values(x)[[10, 0, 0, 0, 0]] * np.reshape([1, 0, 1, 0, 1], (5, 1, 1)))


def normalised(v, epsilon):
    return v / np.sqrt((v**2).mean(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_rms_norm(xp, rng, dtype):
    for rows in [(), (5,), (2, 3, 4)]:
        x, weight = xp(rng.normal(size=(*rows, 200)), dtype), xp(rng.normal(size=200), dtype)
        residual = xp(rng.normal(size=x.shape), "float32")
        assert error(xp.values(tw.rms_norm(x)), normalised(xp.values(x), 1e-6)) < TOLERANCES[dtype]
        y, total = tw.rms_norm(x, weight, 0.5, residual, return_sum=True)
        v = xp.values(x) + xp.values(residual)
        assert y.dtype == x.dtype and error(xp.values(total), v) < 1e-6
        assert error(xp.values(y), normalised(v, 0.5) * xp.values(weight)) < TOLERANCES[dtype]


def test_rms_norm_in_place_on_heads(mutable, rng):
    fused, stream = mutable(rng.normal(size=(5, 7, 32)), "float32"), mutable(rng.normal(size=(5, 3, 32)), "float32")
    wanted, total = mutable.values(fused), mutable.values(fused)[:, 2:5] + mutable.values(stream)
    wanted[:, 2:5] = normalised(total, 1e-6)
    tw.rms_norm(fused[:, 2:5], residual=stream, out=fused[:, 2:5], sum_out=stream)
    assert error(mutable.values(fused), wanted) < 1e-6 and error(mutable.values(stream), total) < 1e-6


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(mutable, rng, interleaved):
    fused, angles = mutable(rng.normal(size=(4, 6, 40)), "float16"), rng.uniform(0, 7, (9, 12))
    first, second = (np.s_[0:24:2], np.s_[1:24:2]) if interleaved else (np.s_[:12], np.s_[12:24])
    wanted, skipped = mutable.values(fused), mutable([0])
    turns = np.exp(1j * angles[[8, 0, 0, 3]] * [[1], [0], [0], [1]])[:, None]
    turned = (wanted[:, :5, first] + 1j * wanted[:, :5, second]) * turns
    wanted[:, :5, first], wanted[:, :5, second] = turned.real, turned.imag
    tables = [mutable(table(angles), "float32") for table in (np.cos, np.sin)]
    tw.rotary(fused[:, :4], fused[:, 4:5], mutable([8, -1, 9, 3]), *tables, interleaved=interleaved, skipped=skipped)
    assert error(mutable.values(fused), wanted) < 1e-3 and mutable.values(skipped) == 1


def test_argmax(xp, rng):
    values = rng.integers(-50, 50, (2, 3, 5000)).astype(float)  # With many ties.
    values[1, 1, 4000] = np.nan
    x = xp(values, "float16")
    assert np.array_equal(xp.values(tw.argmax(x)), values.argmax(-1))
    assert xp.values(tw.argmax(x[1, 1])) == 4000


def test_misuse_is_named():
    q, cache, one = np.ones((1, 2, 64), "f2"), np.ones((1, 4, 2, 64), "f2"), np.ones(1, "i4")
    given = (cache, cache, np.zeros((1, 1), "i4"), one, np.arange(2, dtype="i4"))
    fixed = np.broadcast_to(q, q.shape)
    for kind, words, action in [
        (ValueError, "q has shape", lambda: tw.paged_attention(q[0], *given)),
        (ValueError, "window is 0", lambda: tw.paged_attention(q, *given, window=0)),
        (ValueError, "scale is 0", lambda: tw.paged_attention(q, *given, scale=0)),
        (tw.Error, "scale is -1", lambda: tw.paged_attention(q, *given, scale=-1)),
        (ValueError, r"v_scale\[1\] is 0", lambda: tw.paged_attention(q, *given, v_scale=np.array([1, 0], "f4"))),
        (ValueError, "layout is 'x'", lambda: tw.paged_attention(q, *given, "x")),
        (tw.Error, "^q has shape", lambda: tw.paged_attention(q[:, :1], *given)),
        (ValueError, "indices has shape", lambda: tw.gather(q, given[2])),
        (ValueError, "epsilon is 0", lambda: tw.rms_norm(q, epsilon=0)),
        (tw.Error, "weight has shape", lambda: tw.rms_norm(q, q[0, 0, :3])),
        (ValueError, "q is read-only", lambda: tw.rotary(fixed, None, one, q[0, :, :8], q[0, :, :8])),
        (ValueError, "x has no dimensions", lambda: tw.argmax(np.ones((), "f4"))),
        (tw.Error, "graph", lambda: tw.Graph(tw.Context(), 0, list)),
    ]:
        with pytest.raises(kind, match=words):
            action()
