"""Paged attention, on every framework's arrays, against FP64."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import TOLERANCES, error

BLOCK, HEADS, SIZE = 4, 2, 64
LENGTHS, STARTS = [23, 9, 0, 40], [0, 23, 24, 24, 29]  # Prefill, decode, nothing, and a later chunk.


def attention(q, keys, values, table, window=None, scale=None, causal=True, softcap=None, sinks=None, mask=None):
    y, lse = np.zeros((*q.shape[:2], values.shape[-1])), np.zeros(q.shape[:2])
    for sequence, length in enumerate(LENGTHS):
        first_new = length - (STARTS[sequence + 1] - STARTS[sequence])
        for own, row in enumerate(range(STARTS[sequence], STARTS[sequence + 1]), first_new):
            seen = np.arange(own + 1 if causal else length)
            seen = seen[abs(seen - own) < (window or length)]
            if mask is not None:
                seen = np.setdiff1d(seen, first_new + np.flatnonzero(mask[row] == 0))
            k, v = (np.repeat(c[table[sequence, seen // BLOCK], seen % BLOCK], 3, 1) for c in (keys, values))
            scores = np.einsum("hd,thd->ht", q[row], k) * (scale or q.shape[2] ** -0.5)
            weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
            total = weights.sum(1) + (0 if sinks is None else np.exp(sinks))
            y[row], lse[row] = np.einsum("ht,thd->hd", weights, v) / total[:, None], np.log(total)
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
    wanted = attention(xp.values(q), keys, values, table, **options)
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


@pytest.mark.parametrize("layout", ["nhd", "split"])
@pytest.mark.parametrize("options", [{"softcap": 1.5}, {"causal": False}, {"causal": False, "window": 3}])
def test_variants_with_sinks_a_mask_and_smaller_values(xp, rng, layout, options):
    keys, values = (rng.normal(size=(40, BLOCK, HEADS, size)).astype("f2") for size in (SIZE, 40))
    table, mask = rng.permutation(40).reshape(4, 10), rng.integers(0, 2, (29, 7))
    q, sinks = xp(rng.normal(size=(29, 3 * HEADS, SIZE)), "float16"), xp(rng.normal(size=3 * HEADS), "float32")
    operands = [*map(xp, laid_out(keys, values, layout)), *(xp(array, "int32") for array in (table, LENGTHS, STARTS))]
    got = tw.paged_attention(q, *operands, layout, sinks=sinks, mask=xp(mask, "uint8"), return_lse=True, **options)
    wanted = attention(
        xp.values(q), keys.astype("f8"), values.astype("f8"), table, sinks=xp.values(sinks), mask=mask, **options
    )
    assert all(error(xp.values(own), other) < TOLERANCES["float16"] for own, other in zip(got, wanted, strict=True))


def test_a_latent_cache_is_written_and_read_as_keys_alone(mutable, rng):
    latent, q = (mutable(rng.normal(size=shape), "float16") for shape in [(40 * BLOCK, 1, 576), (29, 3, 576)])
    cache = mutable(np.full((40, BLOCK, 1, 576), np.nan), "float16")
    tw.kv_write(latent, None, cache, None, mutable(np.arange(40 * BLOCK)))
    table = rng.permutation(40).reshape(4, 10)
    y = tw.paged_attention(q, cache, cache[..., :512], *(mutable(array, "int32") for array in (table, LENGTHS, STARTS)))
    keys = mutable.values(latent).reshape(40, BLOCK, 1, 576)
    assert error(mutable.values(y), attention(mutable.values(q), keys, keys[..., :512], table)[0]) < 1e-3


def test_batch_invariant_bits_and_the_skipped_counter(mutable, rng):
    keys, values = (mutable(rng.normal(size=(100, BLOCK, HEADS, SIZE)), "float16") for _ in range(2))
    q, skipped = mutable(rng.normal(size=(90, HEADS, SIZE)), "float16"), mutable([5])

    def attend(queries, table, length, **options):
        indices = (mutable(array, "int32") for array in ([table], [length], [0, len(queries)]))
        return mutable.values(tw.paged_attention(queries, keys, values, *indices, batch_invariant=True, **options))

    table = rng.permutation(100)
    assert np.array_equal(attend(q, table, 400)[40:41], attend(q[40:41], table, 351))
    attend(q[:1], [3, 100, -1], 13, skipped=skipped)
    assert mutable.values(skipped)[0] == 5 + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"softcap": 0}, "softcap is 0"),
        ({"softcap": -1}, "softcap is -1"),
        ({"sinks": np.zeros(3, "f4")}, "sinks has shape"),
        ({"mask": np.ones((1, 1), "f4")}, "uint8 or bool"),
    ],
)
def test_bad_variants_are_named(options, message):
    cache, indices = np.zeros((1, BLOCK, HEADS, SIZE), "f2"), (np.array(a, "i4") for a in ([[0]], [1], [0, 1]))
    with pytest.raises((ValueError, tw.Error), match=message):
        tw.paged_attention(cache[0, :1], cache, cache, *indices, **options)
