"""Times a decode step of whole models with random weights, through tilewright.model. It prints rows of op,case,us."""

import argparse
import sys
import time
from typing import Any, NamedTuple

import tilewright as tw
import tilewright.model as twm

CONTEXT, STEPS, REPEATS = 1024, 64, 7
SAMPLED = {"temperature": 0.7, "top_p": 0.9, "seed": 0}


class Setup(NamedTuple):
    shapes: str
    weights: str = "int4"
    compute: str = "a16"
    batch_size: int = 1


CASES: dict[str, tuple[Setup, dict[str, Any]]] = {
    "llama3_8b/1": (Setup("llama3_8b"), {}),
    "llama3_8b_sampled/1": (Setup("llama3_8b"), SAMPLED),
    "llama3_8b/16": (Setup("llama3_8b", batch_size=16), {}),
    "llama3_8b_a8/1": (Setup("llama3_8b", compute="a8"), {}),
    "llama3_8b_act_order/1": (Setup("llama3_8b", "int4-act-order"), {}),
    "gpt_oss_20b/1": (Setup("gpt_oss_20b", "mxfp4"), {}),
    "qwen3_30b/1": (Setup("qwen3_30b"), {}),
    "qwen3_5_35b/1": (Setup("qwen3_5_35b"), {}),
}


def measure(setup: Setup, cases: list[str], device: str) -> None:
    start, prompt = time.perf_counter(), CONTEXT - STEPS // 2  # The steps then have that context on average.
    checkpoint = twm.Checkpoint.random(setup.shapes, setup.weights)
    room = {"max_tokens": prompt + STEPS, "max_sequences": setup.batch_size}
    model = twm.Model(checkpoint, device, compute=setup.compute, **room)
    loading = time.perf_counter() - start
    for case in cases:
        speed = twm.bench(model, prompt, STEPS, REPEATS, batch_size=setup.batch_size, **CASES[case][1])
        print(f"# {case}: loaded in {loading:.1f} s; prefill {speed.prefill:.0f} tokens/s; decode {speed.decode:.1f}")
        print(f"model,{case},{1e6 * setup.batch_size / speed.decode:.1f}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--device", default="cuda:0", help="default: cuda:0")
    options = parser.parse_args()
    cases, devices = options.cases or list(CASES), tw.devices()
    if unknown := [case for case in cases if case not in CASES]:
        parser.error(f"{unknown[0]} is none of {', '.join(CASES)}")
    if options.device not in devices:
        parser.error(f"{options.device} is none of this machine's devices: {', '.join(devices)}")
    print(f"# {devices[options.device].name.decode()}, Tilewright {tw.__version__}\nop,case,us", flush=True)
    status = 0
    for setup in dict.fromkeys(CASES[case][0] for case in cases):
        try:
            measure(setup, [case for case in cases if CASES[case][0] == setup], options.device)
        except tw.Error as problem:  # A smaller card still gets the other rows.
            print(f"{setup}: {problem}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.modules.setdefault("torch", None)  # transformers would spend seconds on importing it.
    sys.exit(main())
