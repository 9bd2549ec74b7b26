"""The operations on every framework's arrays."""

import weakref

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import ACTIVATIONS, TOLERANCES, Layer, error, sparse


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_linear_gives_the_callers_type(xp, rng, dtype):
    layer = Layer(rng)
    weight = layer.weight(xp.device)
    for rows in [(), (1,), (33,), (3, 5), (2, 3, 4)]:
        x, bias, residual = (xp(rng.normal(size=shape), dtype) for shape in [(*rows, 256), 72, (*rows, 72)])
        y = tw.linear(x, weight, bias=bias, activation="gelu_tanh", residual=residual)
        assert (type(y), y.dtype, y.device) == (type(x), x.dtype, x.device)
        wanted = ACTIVATIONS["gelu_tanh"](xp.values(x) @ layer.values.T + xp.values(bias)) + xp.values(residual)
        assert error(xp.values(y), wanted) < TOLERANCES[dtype]


def test_linear_options(xp, rng):
    layer = Layer(rng)
    csr, dense = sparse(rng, (72, 256))
    weight = layer.weight(xp.device, ortho=csr)
    x = xp(rng.normal(size=(20, 256)), "float16")
    exact = xp.values(x)
    y = xp.values(tw.linear(x, weight, dtype="float32", alpha=2, ortho_alpha=xp([0.5], "float32")))
    assert error(y, 2 * exact @ (layer.values + dense / 2).T) < 1e-3
    off = xp.values(tw.linear(x, weight, ortho_alpha=0, batch_invariant=True))
    assert np.array_equal(off[:1], xp.values(tw.linear(x[:1], layer.weight(xp.device), batch_invariant=True)))

    a8 = xp.values(tw.linear(x, weight, compute="a8"))
    assert 1e-3 < error(a8, exact @ (layer.values + dense).T) < 0.03
    rows, scales = tw.quantize_rows(x.reshape(2, 2, 5, 256))
    assert error(xp.values(tw.linear(rows, weight, x_scales=scales)).reshape(20, 72), a8) < 1e-3

    products = exact @ layer.values.T
    gated = tw.linear(x, layer.weight(xp.device, gated=True), activation="silu")
    assert error(xp.values(gated), ACTIVATIONS["silu"](products[:, :36]) * products[:, 36:]) < 2e-3
    y, mask = tw.linear(x, weight, ortho_alpha=0.0, dropout=0.5, seed=3, return_mask=True)
    assert error(xp.values(y), 2 * products * xp.values(mask)) < 1e-3
    assert tw.linear(x[:0], weight).shape == (0, 72)


def test_repeated_calls_follow_their_arguments_and_keep_nothing(mutable, rng):
    for index, options in enumerate([{}, {"alpha": 3}, {"ortho_alpha": 0.5}, {"activation": "relu"}] * 3):
        layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
        weight = layer.weight(mutable.device, ortho=csr if index % 3 else None)
        x, bias, out = (mutable(rng.normal(size=shape), "float32") for shape in [(2, 2, 3, 256), 72, (2, 2, 3, 72)])
        products = mutable.values(x) @ (layer.values + dense * options.get("ortho_alpha", 1) * bool(index % 3)).T
        wanted = options.get("alpha", 1) * ACTIVATIONS[options.get("activation")](products + mutable.values(bias))
        for result in [tw.linear(x, weight, bias, out=given, **options) for given in (None, None, out, out)]:
            assert error(mutable.values(result), wanted) < 1e-5
        watched = [weakref.ref(held) for held in (x, out, weight._handle)]
        del x, out, weight, result
        assert [held() for held in watched] == [None] * 3


def test_a_static_scale_may_be_a_numpy_scalar(rng):
    w, x = Layer(rng).weight(), rng.normal(size=(4, 256)).astype("f4")
    for scale in (np.abs(x).max() / 127, np.float64(0.01), np.float32(0.02)):
        assert np.array_equal(
            *(tw.linear(x, w, compute="a8", x_scales=given) for given in (scale, np.array(scale, "f4")))
        )


def test_a_plan_runs_a_weights_own_stream(rng):
    layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
    x, y = rng.normal(size=(4, 256)).astype("f4"), np.empty((4, 72), "f4")
    tensors = {name: tw.Tensor(a.ctypes.data, a.shape, "float32") for name, a in (("x", x), ("y", y))}
    tensors["weight"] = layer.weight(ortho=csr)
    plan = tw.Plan(tw.Context("cpu"), "linear", **tensors)
    workspace = np.empty(plan.workspace_size, "u1")
    for given, matrix in (({}, layer.values + dense), ({"ortho": None}, layer.values)):
        plan.run(workspace=workspace.ctypes.data, workspace_size=workspace.size, **tensors, **given)
        assert error(y, x @ matrix.T) < 1e-5


def test_dense_weights_and_batches(xp, rng):
    x, w = xp(rng.normal(size=(3, 9, 64)), "bfloat16"), xp(rng.normal(size=(3, 40, 64)), "bfloat16")
    assert error(xp.values(tw.linear(x, w)), xp.values(x) @ xp.values(w).transpose(0, 2, 1)) < 6e-3
    assert error(xp.values(tw.linear(x, w[1])), xp.values(x) @ xp.values(w)[1].T) < 6e-3


def test_views_are_read_and_written_in_place(mutable, rng):
    layer = Layer(rng)
    x, whole = mutable(rng.normal(size=(300, 14)), "float16"), mutable(np.ones((7, 200)), "float32")
    out = whole[:, 1:145:2]
    assert tw.linear(x[3:259, ::2].T, layer.weight(mutable.device), out=out, beta=3.0) is out
    wanted = np.ones((7, 200))
    wanted[:, 1:145:2] = mutable.values(x)[3:259, ::2].T @ layer.values.T + 3
    assert error(mutable.values(whole), wanted) < 1e-3


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_epilogue_and_its_gradients(xp, rng, activation):
    x, bias, outer = (xp(rng.normal(size=shape), "float32") for shape in [(2, 2, 9, 50), 50, (2, 2, 9, 50)])
    y, mask = tw.epilogue(x, bias=bias, activation=activation, dropout=0.25, seed=7, return_mask=True)
    kept, v = xp.values(mask), xp.values(x) + xp.values(bias)
    assert np.array_equal(kept, tw.epilogue(np.ones((36, 50), "f2"), dropout=0.25, seed=7).reshape(v.shape) != 0)
    assert error(xp.values(y), ACTIVATIONS[activation](v) * kept / 0.75) < 1e-5

    wanted = (ACTIVATIONS[activation](v) - ACTIVATIONS[activation](v - 1e-9)) / 1e-9 * xp.values(outer) * kept / 0.75
    for saved in [{"seed": 7}, {"mask": mask}]:
        of_x, of_bias = tw.epilogue_backward(outer, x, bias, activation, 0.25, **saved)
        assert error(xp.values(of_x), wanted) < 1e-5 and error(xp.values(of_bias), wanted.sum((0, 1, 2))) < 1e-5


def test_epilogue_options(rng):
    x, by_row = rng.normal(size=(6, 20)).astype("f4"), rng.normal(size=6).astype("f4")
    assert np.allclose(tw.epilogue(x, by_row, bias_per="row"), x + by_row[:, None])
    assert np.allclose(tw.epilogue(x, by_row[:4], bias_per="head", head_size=5), x + np.repeat(by_row[:4], 5))
    assert np.allclose(
        tw.epilogue(x, None, "leaky_relu", slope=0.5, gated=True), np.maximum(x, x / 2)[:, :10] * x[:, 10:]
    )
    y, bits = tw.epilogue(x, dropout=0.5, seed=np.array([-1, 5]), return_mask=True, bit_mask=True)
    assert np.array_equal(np.unpackbits(bits, 1, 20, "little"), y != 0)
    assert np.array_equal(y, tw.epilogue(x, dropout=0.5, seed=2**64 - 1, offset=5))
    assert not np.array_equal(tw.epilogue(x, dropout=0.5), tw.epilogue(x, dropout=0.5))


def test_copy(xp, rng):
    x = xp(rng.normal(size=(70, 90)), "float32")
    assert np.array_equal(xp.values(tw.copy(x.T, dtype="bfloat16")), xp.values(x).T.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("layout", ["nhd", "hnd", "split"])
@pytest.mark.parametrize("dtype", ["bfloat16", "uint8"])
def test_caches(mutable, rng, layout, dtype):
    key, value = (mutable(rng.normal(size=(5, 2, 32)), "bfloat16") for _ in range(2))
    fp8 = dtype == "uint8"
    wanted = np.zeros((2, 12, 2, 32))
    for side, (source, scale) in enumerate([(key, 0.5), (value, 0.25)]):
        exact = mutable.values(source)[[0, 2, 4]]
        wanted[side, [9, 0, 2]] = (exact / scale).astype(ml_dtypes.float8_e4m3fn).view(np.uint8) if fp8 else exact
        wanted[side, 4:8] = wanted[side, 0:4]
    keys, values = wanted.reshape(2, 3, 4, 2, 32)
    if layout == "hnd":
        keys, values = keys.transpose(0, 2, 1, 3), values.transpose(0, 2, 1, 3)
    if layout == "split":
        keys, values = (
            keys.reshape(3, 4, 2, -1, 16 if fp8 else 8).transpose(0, 2, 3, 1, 4),
            values.transpose(0, 2, 3, 1),
        )

    caches, skipped = [mutable(np.zeros(cache.shape), dtype) for cache in (keys, values)], mutable([0])
    scales = {"k_scale": 0.5, "v_scale": mutable([0.25, 0.25], "float32")} if fp8 else {}
    tw.kv_write(key, value, *caches, mutable([9, -1, 0, 12, 2]), layout=layout, skipped=skipped, **scales)
    tw.kv_copy(*caches, mutable([[0, 1]]))
    assert np.array_equal(mutable.values(caches[0]), keys) and np.array_equal(mutable.values(caches[1]), values)
    assert mutable.values(skipped) == 1


def test_any_dlpack_producer_will_do(mutable, rng):
    class Foreign:
        def __init__(self, array):
            self.__dlpack_device__ = array.__dlpack_device__
            self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)

    layer = Layer(rng)
    x, out = mutable(rng.normal(size=(256, 6)), "float16").T, mutable(np.zeros((6, 72)), "float16")
    tw.linear(Foreign(x), layer.weight(mutable.device), out=Foreign(out))
    assert error(mutable.values(out), mutable.values(x) @ layer.values.T) < 1e-3
    with pytest.raises(TypeError, match="pass out"):
        tw.copy(Foreign(x))
