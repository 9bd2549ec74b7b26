"""A 4-bit MLP over several processes: the first layer is cut by rows, the second by columns, and one sum joins them.

Usage: torchrun --nproc-per-node=2 tensor_parallel.py [gloo | nccl]
"""

import os
import sys

import torch
import torch.distributed as dist

import tilewright as tw

WIDTH, HIDDEN = 512, 1408  # Eleven groups of 128, so two processes cut the sixth in half.


def main() -> None:
    backend = sys.argv[1] if len(sys.argv) > 1 else "nccl" if torch.cuda.is_available() else "gloo"
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    dist.init_process_group(backend, device_id=torch.device(device) if backend == "nccl" else None)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)  # Every process has the same checkpoint.
    up = tw.quantize_arrays(torch.randn(HIDDEN, WIDTH) / WIDTH**0.5).source()
    down = tw.quantize_arrays(torch.randn(WIDTH, HIDDEN) / HIDDEN**0.5).source()
    x = torch.randn(16, WIDTH).to(device, torch.half)

    own = slice(HIDDEN * rank // ranks, HIDDEN * (rank + 1) // ranks)
    own_up, own_down = tw.Weight(up.shard(rows=own), device), tw.Weight(down.shard(columns=own), device)
    y = tw.linear(tw.linear(x, own_up, activation="silu"), own_down, dtype=torch.float32)
    dist.all_reduce(y)  # In FP32, so that the parts are not rounded.

    first, second = (torch.from_numpy(tw.Weight(source).dequantize()).double() for source in (up, down))
    wanted = torch.nn.functional.silu(x.cpu().double() @ first.T) @ second.T
    error = (y.cpu() - wanted).norm() / wanted.norm()
    print(f"process {rank} has the columns {own.start} to {own.stop - 1}; relative error {error:.1e}")
    dist.destroy_process_group()
    sys.exit(0 if error < 1e-3 else 1)


if __name__ == "__main__":
    main()
