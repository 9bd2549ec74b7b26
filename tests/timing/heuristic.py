"""Times a plugin's kernels on layers that its cost model was not fitted to, and fails if the choice is a poor one."""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# NxK. These stay out of every fit.
HELD_OUT = {
    "2560x2048": "Qwen2.5 3B, QKV",
    "768x2048": "Qwen3 30B-A3B, an expert's gate",
    "12288x4096": "Ministral 8B, gate",
    "1024x5120": "Mistral Nemo, keys",
    "4608x4096": "Gemma 2 27B, output",
    "13824x1152": "Gemma 3 1B, gate and up",
    "4096x10944": "K ends inside a group",
    "4096x2112": "the same",
    "6144x704": "the same, and K is short",
    "32x5120": "N is less than a tile",
}
ROWS = "2,7,17,33,65,200,1000"
MOST_LOSS = 0.1
LEAST_SPEED_UP = 0.8  # Of mode a16 over cuBLAS, on large layers with aligned rows.
LARGE_LAYER = 4_000_000


@dataclass
class Case:
    op: str
    shape: str
    times: dict[str, float]  # By kernel, in the model's order.
    cublas: float | None  # A CPU has none.

    @property
    def layer(self) -> str:
        return self.shape.partition("x")[2]

    @property
    def choice(self) -> str:
        return next(iter(self.times))

    @property
    def best(self) -> str:
        return min(self.times, key=self.times.__getitem__)

    @property
    def loss(self) -> float:
        return self.times[self.choice] / self.times[self.best] - 1

    @property
    def speed_up(self) -> float | None:
        return None if self.cublas is None else self.cublas / self.times[self.choice]

    def faults(self) -> list[str]:
        _, n, k = map(int, self.shape.split("x"))
        found = ["too far behind the best"] if self.loss > MOST_LOSS else []
        must_keep_up = self.op == "w4a16" and n * k >= LARGE_LAYER and n % 8 == 0 and k % 8 == 0
        if must_keep_up and self.speed_up is not None and self.speed_up < LEAST_SPEED_UP:
            found.append("too far behind cuBLAS")
        return found

    def __str__(self) -> str:
        place = list(self.times).index(self.best) + 1
        line = f"{self.op:6} {self.shape:17} {self.choice:34} {self.times[self.choice]:8.2f} us"
        if self.speed_up is not None:
            line += f" {self.speed_up:5.2f}x cuBLAS"
        line += f"  loses {self.loss:5.1%} to number {place} of {len(self.times)}"
        return line + "".join(f"\n  FAILED: {fault}; the best is {self.best}" for fault in self.faults())


def read_cases(path: Path) -> list[Case]:
    times: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    cublas = {}
    for row in csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")):
        op, _, kernel = row["op"].partition("/")
        if kernel:
            times[op, row["case"]][kernel] = float(row["us"])
        elif op == "cublas_fp16":
            cublas[row["case"]] = float(row["us"])
    return [Case(op, shape, own, cublas.get(shape)) for (op, shape), own in times.items()]


def time_layer(options: argparse.Namespace, layer: str, folder: Path) -> list[Case]:
    path = folder / f"{layer}.csv"
    shapes = ",".join(f"{m}x{layer}" for m in options.rows.split(","))
    command = [options.tw, "bench", "--op", options.op, "--shape", shapes, "--csv", path]
    command += ["--kernels", options.kernels, "--idle", options.idle]
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode != 0:
        sys.exit(f"tw bench failed on the layer {layer}")
    return read_cases(path) or sys.exit(f"--op {options.op} has no kernels to choose from")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("tw", help="the tool, such as build/bin/tw")
    parser.add_argument("--layers", default=",".join(HELD_OUT), help="a list of NxK")
    parser.add_argument("--rows", default=ROWS, help="a list of M")
    parser.add_argument("--op", default="w4a16,w4a8,dense", help="as for tw bench")
    parser.add_argument("--kernels", default="100000", help="likewise; the default takes them all")
    parser.add_argument("--idle", default="1", help="likewise")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each layer's times")
    options = parser.parse_args()

    cases: list[Case] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        # A layer at a time, so that a long run that is stopped has results.
        for layer in options.layers.split(","):
            for case in time_layer(options, layer, folder):
                print(case, flush=True)
                cases.append(case)
    passed = sum(not case.faults() for case in cases)
    losses = [case.loss for case in cases]
    mean = sum(losses) / len(losses)
    print(f"{passed} of {len(cases)} cases passed. The choice loses {mean:.1%} on average, {max(losses):.1%} at most.")
    return int(passed < len(cases))


if __name__ == "__main__":
    sys.exit(main())
