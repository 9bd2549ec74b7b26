"""Times the likeliest kernels of many layers on an H100, for fit_cost_model.py. It takes about six minutes."""

import argparse
import csv
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from heuristic import HELD_OUT, ROWS, Case, time_layer

TIMINGS = Path(__file__).with_name("h100_kernels.csv")
MODES = "w4a16,w4a8,dense"

# NxK. No layer of HELD_OUT may come here.
LLAMA = ["6144x4096", "4096x4096", "28672x4096", "4096x14336", "10240x8192", "8192x8192", "57344x8192", "8192x28672"]
OTHERS = {
    "3072x3072": "3,24,48,150,330,768",
    "1536x1536": "1,12,40,96,256,1200",
    "512x4096": "4,20,72,128,240,900",
    "64x3072": "1,24,56,100,256,1024",
    "896x4864": "8,16,36,80,180,640",
    "2048x1024": "1,18,64,136,400,2048",
    "5120x13824": "5,28,44,90,190,520",
    "18944x3584": "2,20,60,104,220,800",
    "3584x2560": "6,16,34,70,208,1100",
    "7168x896": "1,24,40,112,200,960",
    "1280x7168": "2,17,48,66,224,1024",
    "9728x1536": "8,32,38,76,176,1000",
    "8x4096": "20,144,256,800",
}


@dataclass
class Job:
    op: str
    layer: str
    rows: str
    kernels: int  # Of each case, in the order of the model that the tool was built with.


def jobs() -> Iterator[Job]:
    for layer in LLAMA:
        yield Job(MODES, layer, "1,16,64,128,256", 24)
        yield Job(MODES, layer, "1024,4096", 6)
    for layer, rows in OTHERS.items():
        yield Job(MODES, layer, rows, 40)
    for layer in HELD_OUT:
        yield Job(MODES, layer, ROWS, 48)
    for layer in LLAMA:
        yield Job("w4a16_general,w4a16_ortho,w4a8_ortho", layer, "1,16,128", 10)
        yield Job("w4a16_ortho,w4a8_ortho", layer, "1024", 5)


def read_timings(path: Path = TIMINGS) -> list[Case]:
    """A row is an op, a shape, and each kernel's name and microseconds."""
    with path.open() as file:
        rows = [row for row in csv.reader(file) if not row[0].startswith("#")]
    return [Case(op, shape, dict(zip(own[::2], map(float, own[1::2]), strict=True)), None) for op, shape, *own in rows]


def job_of(case: str) -> Job:
    op, _, shape = case.partition(":")
    rows, _, layer = shape.partition("x")
    return Job(op, layer, rows, max(job.kernels for job in jobs() if job.layer == layer))


def write_timings(path: Path, cases: Iterable[Case]) -> None:
    with path.open("w") as file:
        file.write("# Written by time_kernels.py: op, MxNxK, then each kernel's name and microseconds.\n")
        rows = ([case.op, case.shape, *(part for timed in case.times.items() for part in timed)] for case in cases)
        csv.writer(file, lineterminator="\n").writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tw", help="the tool, such as build/bin/tw")
    parser.add_argument("cases", nargs="*", metavar="OP:MxNxK", help="time only these, and keep the rest")
    parser.add_argument("--output", type=Path, default=TIMINGS)
    parser.add_argument("--missing", action="store_true", help="add the layers that the file lacks, and keep the rest")
    options = parser.parse_args()
    kept = read_timings(options.output) if options.missing or options.cases else []
    done, cases = {case.layer for case in kept}, {(case.op, case.shape): case for case in kept}
    with tempfile.TemporaryDirectory() as scratch:
        for job in list(map(job_of, options.cases)) or [job for job in jobs() if job.layer not in done]:
            bench = argparse.Namespace(tw=options.tw, op=job.op, rows=job.rows, kernels=str(job.kernels), idle="0.1")
            cases |= {(case.op, case.shape): case for case in time_layer(bench, job.layer, Path(scratch))}
            write_timings(options.output, cases.values())
            print(job, file=sys.stderr)


if __name__ == "__main__":
    main()
