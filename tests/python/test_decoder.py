"""The decoder's glue, on every framework's arrays, against FP64."""

import numpy as np
import pytest

import tilewright as tw
from reference import TOLERANCES, error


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
