"""Fails if a mixed batch of `tw bench --op attention_mixed --csv FILE` takes much longer than its parts."""

import argparse
import csv
import sys
from pathlib import Path

MOST_RATIO = 1.25
SPARE_MICROSECONDS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    lines = [line for line in parser.parse_args().csv.read_text().splitlines() if not line.startswith("#")]
    times = {row["case"]: float(row["us"]) for row in csv.DictReader(lines) if row["op"] == "attention_mixed"}
    apart = {seed: times[f"{seed}_decodes"] + times.get(f"{seed}_prefills", 0) for seed in filter(str.isdigit, times)}
    if not apart:
        sys.exit("the file has no times of attention_mixed")
    slow = [seed for seed in apart if times[seed] > MOST_RATIO * apart[seed] + SPARE_MICROSECONDS]
    for seed in slow:
        print(f"batch {seed} takes {times[seed]:.1f} us, and its parts {apart[seed]:.1f}")
    ratios = [times[seed] / apart[seed] for seed in apart]
    mean = sum(ratios) / len(ratios)
    print(
        f"{len(apart) - len(slow)} of {len(apart)} passed, at {mean:.2f} times their parts; {max(ratios):.2f} at most."
    )
    return int(bool(slow))


if __name__ == "__main__":
    sys.exit(main())
