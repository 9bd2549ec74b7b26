"""Wrong arguments raise, and nothing takes the interpreter down."""

import copy
import pickle
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, error, sparse


def test_wrong_arguments_are_named(rng):
    layer = Layer(rng)
    w, x = layer.weight(), np.ones((4, 256), np.float16)
    out = np.full((4, 72), 7, np.float16)
    frozen = out[:]
    frozen.flags.writeable = False
    tw.linear(x, w, out=out.copy())  # Some of the calls below are then taken for repeats of this.
    closed = layer.weight()
    closed.close()
    cache, packed = np.zeros((1, 4, 1, 8), np.float16), np.zeros((16, 8), np.int32)
    for kind, words, action in [
        (tw.Error, "x has type float64", lambda: tw.linear(x.astype("f8"), w, out=out)),
        (TypeError, "x has type complex64", lambda: tw.linear(x.astype("c8"), w)),
        (TypeError, "x has type >f2", lambda: tw.linear(x.astype(">f2"), w)),
        (TypeError, "x is a list", lambda: tw.linear([1.0], w)),
        (ValueError, "x has no dimensions", lambda: tw.linear(np.ones((), "f2"), w)),
        (tw.Error, r"x has shape \[4, 255\]", lambda: tw.linear(x[:, 1:], w, out=out)),
        (ValueError, "x has strides", lambda: tw.linear(np.ones((2, 3, 4, 256), "f2").swapaxes(0, 1), w)),
        (ValueError, "x has the strides", lambda: tw.linear(np.zeros((4, 256), "f2,u1")["f0"], w)),
        (TypeError, "w is a NoneType", lambda: tw.linear(x, None)),
        (ValueError, "w has shape", lambda: tw.linear(x, x[0])),
        (ValueError, "w is a Weight that has been closed", lambda: tw.linear(x, closed)),
        (ValueError, "closed", closed.dequantize),
        (tw.Error, "bias has shape", lambda: tw.linear(x, w, x[0], out=out)),
        (ValueError, "residual has shape", lambda: tw.linear(x.reshape(2, 2, 1, 256), w, residual=out[None, :, None])),
        (ValueError, "out is read-only", lambda: tw.linear(x, w, out=frozen)),
        (ValueError, "out has shape", lambda: tw.linear(x, w, out=out.T)),
        (TypeError, "out has type float16", lambda: tw.linear(x, w, out=out, dtype=np.float32)),
        (ValueError, "no out", lambda: tw.linear(x, w, beta=1)),
        (ValueError, "activation is 'tanh'", lambda: tw.linear(x, w, activation="tanh", out=out)),
        (ValueError, r"activation is \[", lambda: tw.linear(x, w, activation=["relu"])),
        (ValueError, "compute is 'a4'", lambda: tw.linear(x, w, compute="a4")),
        (TypeError, "alpha is a str", lambda: tw.linear(x, w, alpha="2")),
        (tw.Error, "dropout is nan", lambda: tw.epilogue(out, dropout=float("nan"), out=out)),
        (ValueError, "seed is", lambda: tw.epilogue(x, dropout=0.5, seed=2**64)),
        (ValueError, "head_size is", lambda: tw.epilogue(x, bias_per="head", head_size=2**64 + 2)),
        (ValueError, "layout is 'hdn'", lambda: tw.kv_write(cache[0], cache[0], cache, cache, np.arange(4), "hdn")),
        (ValueError, "key_cache is read-only", lambda: tw.kv_copy(frozen, None, np.zeros((1, 2), int))),
        (tw.Error, "scales has shape", lambda: tw.Weight.from_codes(layer.codes, layer.scales[1:])),
        (ValueError, "version is 3", lambda: tw.Weight.from_gptq(layer.codes, None, None, version=3)),
        (ValueError, "device is 'gpu'", lambda: layer.weight("gpu")),
        (tw.Error, "cuda:99", lambda: layer.weight("cuda:99")),
        (TypeError, "ortho is a ndarray", lambda: layer.weight(ortho=x)),
        (ValueError, "ortho_density is 2", lambda: tw.quantize(x, ortho_density=2)),
        (tw.Error, "^out has type int32", lambda: tw.linear(x, w, out=out.astype("i4"))),
        (tw.Error, "^w has type float64", lambda: tw.linear(x, x.astype("f8"))),
        (tw.Error, "^seed has type uint32", lambda: tw.epilogue(x, dropout=0.5, seed=np.zeros(2, "u4"))),
        (tw.Error, "qzeros has shape", lambda: tw.Weight.from_gptq(packed, packed, x[:1, :8])),
        (tw.Error, "^indptr has shape", lambda: tw.Ortho(w, packed[0], packed[0], x[0, :8])),
        (TypeError, "^indptr is None", lambda: tw.Ortho(w, None, None, None)),
        (ValueError, "slope is 1e-60", lambda: tw.epilogue(x, activation="leaky_relu", slope=1e-60)),
        (ValueError, "group_size is 0", lambda: tw.quantize(x, 0)),
        (TypeError, "cannot be pickled", lambda: pickle.dumps(w)),
        (TypeError, "cannot be pickled", lambda: copy.deepcopy(w)),
    ]:
        with pytest.raises(kind, match=words):
            action()
    assert (out == 7).all()


def test_wrong_calibration_is_named():
    matrix, x = np.ones((8, 32), "f4"), np.ones((4, 32), "f4")
    for kind, words, action in [
        (tw.Error, "^calibration has type float64", lambda: tw.quantize(matrix, calibration=x.astype("f8"))),
        (tw.Error, r"^calibration\[0, 0\] is inf", lambda: tw.quantize(matrix, calibration=x * np.inf)),
        (ValueError, "^calibration is empty", lambda: tw.quantize(matrix, calibration=x[:0])),
        (ValueError, "^calibration is empty", lambda: tw.quantize(matrix, calibration=[])),
        (ValueError, "^calibration is empty", lambda: tw.calibrate(x[:0])),
        (ValueError, "^calibration is all zeros", lambda: tw.quantize(matrix, calibration=0 * x)),
        (ValueError, "^calibration has 31 columns, but matrix has 32", lambda: tw.quantize(matrix, 16, 0, x[:, 1:])),
        (ValueError, "^weights has 31 columns, but calibration has 32", lambda: tw.calibrate(x, matrix[:, 1:])),
        (tw.Error, "^weights has type float64", lambda: tw.calibrate(x, matrix.astype("f8"))),
    ]:
        with pytest.raises(kind, match=words):
            action()
    assert tw.calibrate([x[:0], x]) == tw.calibrate(x)


@pytest.mark.parametrize("beta", [None, np.float32(0), np.int64(0)])
def test_a_beta_of_zero_needs_no_out(beta):
    x = np.ones((2, 8), "f4")
    assert (tw.epilogue(x, beta=beta) == 1).all() and (tw.linear(x, x, beta=beta) == 8).all()


@pytest.mark.parametrize("name", ["k_scale", "v_scale"])
@pytest.mark.parametrize("value", [0, -1, np.inf, np.nan])
def test_each_heads_scale_is_checked(name, value):
    key, caches = np.ones((1, 3, 8), "f2"), np.zeros((2, 1, 4, 3, 8), "u1")
    scales = np.array([1, value, 1, value, 1, 1], "f4")
    with pytest.raises(ValueError, match=rf"{name}\[1\] is .*; expected a finite number above 0"):
        tw.kv_write(key, key, *caches, np.arange(1), **{name: scales[::-2]})
    assert not caches.any()
    tw.kv_write(key, key, *caches, np.arange(1), **{name: scales[::2]})
    assert caches[:, 0, 0].all()


def test_batched_operands_have_all_the_batch_dimensions(rng):
    x, w, bias = (rng.normal(size=(2, 3, *shape)).astype("f4") for shape in [(4, 16), (5, 16), (5,)])
    products = x @ w.swapaxes(2, 3)
    wanted = products + bias[:, :, None]
    for result in (tw.linear(x, w, bias), tw.linear(x, w, bias), tw.epilogue(products, bias)):
        assert error(result, wanted) < 1e-5
    assert error(tw.epilogue(products, x[..., 0], bias_per="row"), products + x[..., :1]) < 1e-5
    assert error(tw.epilogue_backward(products, bias=bias)[1], products.sum(2)) < 1e-5
    for words, action in [
        (
            r"w has shape \(6, 5, 16\); expected \(5, 16\), or \(2, 3, 5, 16\)",
            lambda: tw.linear(x, w.reshape(6, 5, 16)),
        ),
        (r"w has shape \(3, 2, 5, 16\)", lambda: tw.linear(x, w.reshape(3, 2, 5, 16))),
        (r"bias has shape \(6, 5\)", lambda: tw.linear(x, w[0, 0], bias.reshape(6, 5))),
        (r"bias has shape \(3, 5\)", lambda: tw.epilogue(products, bias[0])),
        (r"bias has shape \(6, 5\)", lambda: tw.epilogue_backward(products, bias=bias.reshape(6, 5))),
    ]:
        with pytest.raises(ValueError, match=words):
            action()


def test_an_error_keeps_its_status():
    with pytest.raises(tw.Error) as caught:
        tw.epilogue(np.broadcast_to(np.float16(0), (0, 2**31)))
    assert pickle.loads(pickle.dumps(caught.value)).status == tw.abi.ERROR_UNSUPPORTED


def test_jax_arrays_are_never_written():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.ones((2, 8), "f4"), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="out is read-only"):
        tw.epilogue(x, out=x)
    with pytest.raises(TypeError, match="x"):
        jax.jit(tw.epilogue)(x)


def test_tensors_without_plain_memory_are_refused():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 8)
    for words, tensor in [
        ("x is on the device meta", x.to("meta")),
        ("x is no plain", x.to_sparse()),
        ("negated", x._neg_view()),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            tw.epilogue(tensor)
    with pytest.raises(ValueError, match="out requires a gradient"):
        tw.epilogue(x, out=torch.ones(2, 8, requires_grad=True))


@pytest.mark.gpu
def test_a_wrong_device_is_named(rng):
    torch = pytest.importorskip("torch")
    layer, x = Layer(rng), torch.ones(2, 256, dtype=torch.half)
    with pytest.raises(tw.Error, match="weight is on the device cpu"):
        tw.linear(x.cuda(), layer.weight())
    with pytest.raises(tw.Error, match=r"bias\.device is cpu"):
        tw.epilogue(x.cuda(), x[0])
    with pytest.raises(ValueError, match="bias is on cuda:0; expected cpu"):
        tw.epilogue(x, x[0].cuda())


def test_a_weight_may_be_closed_while_another_thread_uses_it(rng):
    layer, x = Layer(rng, 2048, 2048), np.ones((64, 2048), np.float32)
    weight, started, results = layer.weight(), threading.Event(), []

    def work():
        with pytest.raises(ValueError, match="closed"):
            while True:
                results.append(tw.linear(x, weight))
                started.set()

    thread = threading.Thread(target=work)
    thread.start()
    assert started.wait(60)
    weight.close()
    thread.join()
    assert np.array_equal(results[0], results[-1])


@pytest.mark.parametrize("use", [lambda w: tw.linear(np.eye(256, dtype="f4"), w).T, tw.Weight.dequantize])
def test_a_close_in_the_middle_of_a_call_leaves_it_the_stream(rng, use):
    layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
    weight = layer.weight(ortho=csr)

    def open_then_close(name):
        handle = tw.Weight._open(weight, name)
        weight.close()
        return handle

    weight._open = open_then_close
    assert error(use(weight), layer.values + dense) < 1e-6 and weight.closed


def test_the_interpreter_ends_cleanly(device):
    program = f"""
        import os, threading, time, numpy as np, tilewright as tw
        matrix = np.ones((256, 512), "f2")
        weight, cycle = tw.quantize(matrix, device={device!r}), [tw.quantize(matrix, ortho_density=0.01)]
        cycle.append(cycle)
        def work():
            while True:
                tw.linear(matrix, tw.quantize(matrix))
        tw.linear(matrix, cycle[0])
        if {device == "cpu"}:
            child = os.fork()
            if child == 0:
                raise SystemExit(0 if tw.linear(matrix, weight).shape == (256, 256) else 1)
            assert os.waitpid(child, 0)[1] == 0
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
