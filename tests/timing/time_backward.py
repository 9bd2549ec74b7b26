"""Fails if the gradient of x takes over 1.3 times the forward product, on Llama-3 8B's layers. It needs PyTorch."""

import functools
import statistics
import sys
from collections.abc import Callable

import numpy as np
import torch

import tilewright as tw

ROWS, CALLS, REPLAYS, MOST_RATIO = 4096, 8, 7, 1.3
LAYERS = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)


def graph_of(call: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    return graph


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / CALLS


def main() -> int:
    rng, worst = np.random.default_rng(0), 0.0
    print(f"# {torch.cuda.get_device_name()}\ntype,n,k,forward_us,backward_us,ratio")
    for n, k in LAYERS:
        scales = rng.uniform(0.001, 0.003, (n, k // 128)).astype("float16")
        weight = tw.Weight(tw.Source.from_codes(rng.integers(0, 16, (n, k), np.uint8), scales), "cuda:0")
        for dtype in (torch.float16, torch.bfloat16):
            x, y_gradient = (torch.randn(ROWS, size, dtype=dtype, device="cuda") for size in (k, n))
            calls = functools.partial(tw.linear, x, weight), functools.partial(tw.linear_backward, y_gradient, weight)
            graphs = list(map(graph_of, calls))
            # In turns, since the clock falls as the card heats.
            times = [list(map(microseconds, graphs)) for _ in range(REPLAYS)]
            forward, backward = map(statistics.median, zip(*times, strict=True))
            worst = max(worst, backward / forward)
            print(f"{dtype},{n},{k},{forward:.1f},{backward:.1f},{backward / forward:.2f}")
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
