"""Times one GGUF file on the CPU, in Tilewright's two modes and in llama.cpp, with a thread for each core."""

import argparse
import json
import os
import statistics
import subprocess

import tilewright.model as twm

PROMPT, NEW_TOKENS = 512, 128


def time_llama_cpp(program: str, path: str) -> twm.Speed:
    threads = len(os.sched_getaffinity(0))
    options = ["-m", path, "-t", threads, "-p", PROMPT, "-n", NEW_TOKENS, "-r", 1, "-o", "json"]
    output = subprocess.run([program, *map(str, options)], capture_output=True, check=True).stdout
    prefill, decode = (test["avg_ts"] for test in json.loads(output))
    return twm.Speed(prefill, decode)


def time_tilewright(model: twm.Model) -> twm.Speed:
    """llama-bench decodes from an empty context."""
    return twm.Speed(twm.bench(model, PROMPT, 1, 1).prefill, twm.bench(model, 1, NEW_TOKENS, 1).decode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", nargs="+", help="llama.cpp's llama-bench, or several builds of it")
    parser.add_argument("gguf")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    models = {mode: twm.Model(options.gguf, "cpu", compute=mode, max_tokens=2 * PROMPT) for mode in ("a8", "a16")}
    speeds: dict[str, list[twm.Speed]] = {name: [] for name in (*options.llama_bench, *models)}
    for _ in range(options.rounds):  # In turns, so that a busy moment slows them all.
        for program in options.llama_bench:
            speeds[program].append(time_llama_cpp(program, options.gguf))
        for mode, model in models.items():
            speeds[mode].append(time_tilewright(model))
    for part in ("prefill", "decode"):
        medians = {name: statistics.median(getattr(speed, part) for speed in own) for name, own in speeds.items()}
        for name, median in medians.items():
            ratios = " ".join(f"{median / medians[program]:5.2f}" for program in options.llama_bench)
            print(f"{part:8}{median:7.1f} tokens/s {ratios}  {name}")


if __name__ == "__main__":
    main()
