"""Threads, side streams, graphs, and the time that a call takes on the host."""

import concurrent.futures
import contextlib
import time

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, error


def side_stream(xp):
    if xp.device == "cpu" or xp.name == "jax":
        return contextlib.nullcontext()
    return (
        xp.module.cuda.stream(xp.module.cuda.Stream())
        if xp.name == "torch"
        else xp.module.cuda.Stream(non_blocking=True)
    )


def test_threads_share_a_weight_each_on_its_own_stream(xp, rng):
    layer = Layer(rng, 512, 1024)
    weight = layer.weight(xp.device)

    def work(values):
        with side_stream(xp):
            x = xp(values, "float16")
            results = [tw.linear(x, weight, compute="a8") for _ in range(30)]  # Mode a8 uses its workspace.
            return [xp.values(y) for y in results]

    inputs = [rng.normal(size=(40, 1024)) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for values, results in zip(inputs, pool.map(work, inputs), strict=True):
            assert error(results[0], values @ layer.values.T) < 0.03
            assert all(np.array_equal(y, results[0]) for y in results)


@pytest.mark.gpu
@pytest.mark.parametrize("xp", [("torch", "cuda:0"), ("cupy", "cuda:0"), ("jax", "cuda:0")], indirect=True)
def test_a_call_waits_for_the_work_that_makes_its_input(xp, rng):
    layer = Layer(rng, 72, 4096)
    weight = layer.weight(xp.device)
    with side_stream(xp):
        x, shift = xp(rng.normal(size=(4096, 4096)), "float16"), xp(np.roll(np.eye(4096, dtype="f2"), 1, 1))
        wanted = np.roll(xp.values(x)[:8], 50, 1) @ layer.values.T
        tw.linear(x @ shift, weight)  # So that nothing is left to plan or compile, which would give the GPU time.
        for _ in range(50):
            x = x @ shift
        assert error(xp.values(tw.linear(x, weight))[:8], wanted) < 1e-3


@contextlib.contextmanager
def captured(xp, replays):
    if xp.name == "torch":
        graph = xp.module.cuda.CUDAGraph()
        with xp.module.cuda.graph(graph):
            yield
        replays.append(graph.replay)
        return
    with xp.module.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        yield
        replays.append(stream.end_capture().launch)


@pytest.mark.gpu
@pytest.mark.parametrize("xp", [("torch", "cuda:0"), ("cupy", "cuda:0")], indirect=True)
def test_first_calls_are_captured_and_each_graph_has_its_workspace(xp, rng):
    layer = Layer(rng, 136 if xp.name == "torch" else 144, 512)
    weight = layer.weight(xp.device)
    inputs, outputs, replays = [xp(np.zeros((m, 512)), "float16") for m in (3, 4, 200)], [], []
    for x in inputs:
        with captured(xp, replays):
            outputs.append(tw.linear(x, weight, compute="a8"))
    for _ in range(3):
        for x in inputs:
            x[...] = xp(rng.normal(size=x.shape), "float16")
        bystanders = [xp(np.full(2**power, 7), "uint8") for power in range(9, 19)]
        for replay in replays:
            replay()
        for x, y in zip(inputs, outputs, strict=True):
            assert np.array_equal(xp.values(y), xp.values(tw.linear(x, weight, compute="a8")))
        assert all((xp.values(array) == 7).all() for array in bystanders)


@pytest.mark.gpu
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("xp", [("torch", "cuda:0"), ("cupy", "cuda:0")], indirect=True)
def test_each_replay_of_attention_clears_the_rows_of_no_sequence(xp, rng, overlap):
    floats = [xp(rng.normal(size=shape), "float16") for shape in [(6, 2, 64), (1, 16, 1, 64), (1, 16, 1, 64)]]
    table, lengths, starts = (xp(array, "int32") for array in ([[0]], [9], [0, 6]))
    replays = []
    with captured(xp, replays):
        results = tw.paged_attention(*floats, table, lengths, starts, return_lse=True, overlap=overlap)
    for rows in (6, 2):
        starts[...] = xp([0, rows], "int32")
        replays[0]()
        wanted = tw.paged_attention(*floats, table, lengths, starts, return_lse=True)
        for got, eager in zip(map(xp.values, results), map(xp.values, wanted), strict=True):
            assert np.array_equal(got, eager) and got[rows - 1].any() and not got[rows:].any()


@pytest.mark.gpu
@pytest.mark.parametrize("xp", [("torch", "cuda:0"), ("cupy", "cuda:0")], indirect=True)
def test_a_cached_call_takes_little_host_time(xp, rng):
    weight, x = Layer(rng, 4096, 4096).weight(xp.device), xp(np.ones((1, 4096)), "float16")

    def microseconds():
        start = time.perf_counter()
        for _ in range(100):
            y = tw.linear(x, weight)
        taken = time.perf_counter() - start
        xp.values(y)
        return taken * 1e4

    least = min(microseconds() for _ in range(50))
    print(f"{xp.name}: {least:.1f} us a call, the launch included")
    assert least <= 25


@pytest.mark.gpu
def test_one_thread_uses_every_gpu_with_large_tiles(rng):
    torch = pytest.importorskip("torch")
    layer, values = Layer(rng, 512, 512), rng.normal(size=(1024, 512)).astype(np.float16)
    # The last comes first, so that nothing has been set up on device 0.
    for device in reversed([name for name in tw.devices() if name != "cpu"]):
        y = tw.linear(torch.from_numpy(values).to(device), layer.weight(device))
        assert str(y.device) == device and torch.cuda.current_device() == 0
        assert error(y.cpu().double().numpy(), values @ layer.values.T) < 1e-3
