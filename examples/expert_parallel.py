"""A layer of 4-bit experts over several processes: each holds some of the experts, and one sum joins their results.

Usage: torchrun --nproc-per-node=2 expert_parallel.py
"""

import sys

import torch
import torch.distributed as dist

import tilewright as tw

EXPERTS, TOP_K, HIDDEN, WIDTH = 8, 2, 256, 192


def random_experts(n: int, k: int) -> list[tw.Source]:
    return [tw.quantize_arrays(torch.randn(n, k) / k**0.5, group_size=64).source() for _ in range(EXPERTS)]


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)  # Every process has the same checkpoint and tokens.
    gate, up, down = random_experts(WIDTH, HIDDEN), random_experts(WIDTH, HIDDEN), random_experts(HIDDEN, WIDTH)
    router = torch.randn(EXPERTS, HIDDEN) / HIDDEN**0.5
    x = torch.randn(16, HIDDEN).half()

    own = slice(EXPERTS * rank // ranks, EXPERTS * (rank + 1) // ranks)
    experts = tw.Experts(gate[own], up[own], down[own], device="cpu")
    ids, weights = tw.route(tw.linear(x, router, dtype=torch.float32), TOP_K)
    # The other processes' experts get ids below 0 or past the end, which add nothing.
    y = tw.moe(x, experts, ids - own.start, weights, dtype=torch.float32)
    dist.all_reduce(y)  # In FP32, so that the parts are not rounded.

    wanted = torch.zeros(x.shape, dtype=torch.float64)
    for expert, sources in enumerate(zip(gate, up, down, strict=True)):
        g, u, d = (torch.from_numpy(tw.Weight(source).dequantize()).double().T for source in sources)
        share = (weights * (ids == expert)).sum(1, keepdim=True)
        wanted += share * (torch.nn.functional.silu(x.double() @ g) * (x.double() @ u) @ d)
    error = (y - wanted).norm() / wanted.norm()
    print(f"process {rank} has the experts {own.start} to {own.stop - 1}; relative error {error:.1e}")
    dist.destroy_process_group()
    sys.exit(0 if error < 1e-3 else 1)


if __name__ == "__main__":
    main()
