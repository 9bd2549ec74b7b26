"""Objects that are collected in the middle of PyTorch's graph capture neither end it nor keep their memory."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tilewright as tw
from reference import Layer
from tilewright._frameworks import Allocation

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")

pytestmark = pytest.mark.gpu

DEVICE = "cuda:0"
N, K, ROW_ENTRIES = 8192, 8192, 1024
SLACK = 8 << 20  # The driver hands out memory in pages of 2 MiB, and keeps some for its graphs.


def large_source():
    return tw.Source.from_codes(np.full((N, K), 9, np.uint8), np.ones((N, K // 128), np.float16))


def large_ortho():
    columns = np.tile(np.arange(0, K, K // ROW_ENTRIES, dtype=np.int32), N)
    return np.arange(N + 1, dtype=np.int32) * ROW_ENTRIES, columns, np.ones(columns.size, np.float16)


# Each of these makes an object, and gives the bytes of the GPU's memory that it owns.


def weight_with_ortho():
    weight = tw.Weight(large_source(), DEVICE, ortho=large_ortho())
    tw.linear(torch.ones(1, K, dtype=torch.half, device=DEVICE), weight)  # The caches of calls must not keep it.
    assert weight.ortho.memory_size > 2 * SLACK
    return weight, weight.memory_size + weight.ortho.memory_size


def layer():
    module = twt.Linear(large_source(), torch.zeros(N), device=DEVICE)
    module(torch.ones(1, K, dtype=torch.half, device=DEVICE))
    return module, N * K // 2


def allocation():
    return Allocation(32 << 20, DEVICE), 32 << 20


def plan():
    """It is the last to refer to its context, which so goes with it."""
    tensors = {name: tw.Tensor(address, (4, 64), "float16", DEVICE) for name, address in [("x", 256), ("y", 4096)]}
    return tw.Plan(tw.Context(DEVICE), "copy", **tensors), 0


def graph():
    context, (first, second) = tw.Context(DEVICE), torch.zeros(2, 64, dtype=torch.uint8, device=DEVICE)
    stream = context.create_stream()
    made = tw.Graph(context, stream, lambda: context.copy(second.data_ptr(), first.data_ptr(), 64, stream))
    weakref.finalize(made, context.destroy_stream, stream)  # As a model does.
    return made, 0


def free_memory():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def collect_here(owner):
    cycle = [owner.pop()]
    cycle.append(cycle)  # So that the collector frees it, as it does a model's parts.
    del cycle
    gc.collect()


def collect_elsewhere(owner):
    thread = threading.Thread(target=collect_here, args=(owner,))
    thread.start()
    thread.join()


@pytest.mark.parametrize("collect", [collect_here, collect_elsewhere])
@pytest.mark.parametrize("make", [weight_with_ortho, layer, allocation, plan, graph])
def test_what_is_collected_during_a_capture_is_freed(rng, make, collect):
    weight, x = Layer(rng, 256, 256).weight(DEVICE), torch.zeros(8, 256, dtype=torch.half, device=DEVICE)

    def capture_and_replay(in_between):
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured, capture_error_mode="global"):
            hidden = tw.linear(x, weight)
            in_between()
            y = tw.linear(hidden, weight)
        for _ in range(2):
            x.normal_()
            captured.replay()
            assert y.any() and torch.equal(y, tw.linear(tw.linear(x, weight), weight))

    def in_between():
        collect(owner)
        assert watched() is None

    gc.collect()
    capture_and_replay(list)  # What a first capture loads must not count against the memory that comes back.
    doomed, size = make()
    owner, watched = [doomed], weakref.ref(doomed)
    del doomed
    before = free_memory()
    capture_and_replay(in_between)
    if size:
        assert free_memory() - before >= size - SLACK
