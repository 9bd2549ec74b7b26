"""Pinned memory, fills, events and graphs, as an engine without the CUDA Toolkit uses them."""

import ctypes
import struct

import numpy as np
import pytest

import tilewright as tw


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_graph_fills_runs_and_copies(name):
    context = tw.Context(name)
    stream, memory, pinned = context.create_stream(), context.allocate(32), context.allocate_host(32)
    seen = np.ctypeslib.as_array((ctypes.c_float * 8).from_address(pinned))
    seen[:] = 0
    x = tw.Tensor(memory, (2, 4), "float32", name)
    plan = tw.Plan(context, "rms_norm", x=x, y=x)

    def step():
        context.fill(memory, struct.pack("f", -3), 32, stream)
        plan.run(stream=stream, x=x, y=x)
        context.copy(pinned, memory, 32, stream)

    graph, start, end = tw.Graph(context, stream, step), tw.Event(context), tw.Event(context)
    assert not seen.any()
    start.record(stream)
    graph.launch(stream)
    end.record(stream)
    end.wait()
    end.synchronize()
    assert end.done()
    assert 0 < end.seconds_since(start) < 60
    np.testing.assert_allclose(seen, -1, rtol=1e-5)
    with pytest.raises(tw.Error, match="pattern_size is 3"):
        context.fill(memory, b"abc", 30)
    context.free(memory)
    context.free_host(pinned)
    context.destroy_stream(stream)
