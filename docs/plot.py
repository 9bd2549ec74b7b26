"""Draws speed-up.svg from h100.csv and h100-peers.csv. It needs matplotlib."""

import csv
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
ROWS = [1, 16, 64, 128, 256, 1024, 4096]
PANELS = {"w4a16": ("16-bit activations", ["FP16"]), "w4a8": ("8-bit activations", ["INT8", "FP8"])}


def read(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(line for line in (HERE / name).read_text().splitlines() if not line.startswith("#")))


def speed_ups(op: str) -> list[float]:
    times = {(row["op"], row["case"]): float(row["us"]) for row in read("h100.csv")}
    ratios = {case: times["cublas_fp16", case] / time for (own, case), time in times.items() if own == op}
    return [geometric_mean(ratio for case, ratio in ratios.items() if case.startswith(f"{m}x")) for m in ROWS]


def main() -> None:
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilewright"})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 3.6), sharey=True, layout="constrained")
    places = [str(m) for m in ROWS]
    for axes, (op, (title, kinds)) in zip(panels, PANELS.items(), strict=True):
        axes.axhline(1, color="0.7", linewidth=1)
        axes.plot(places, speed_ups(op), "o-", color="black", linewidth=2, label="Tilewright")
        for peer in read("h100-peers.csv"):
            if peer["activations"] in kinds:
                label = f"{peer['peer']}, {peer['activations']}"
                axes.plot(places, [float(peer[m]) for m in places], ".--", linewidth=1, label=label)
        axes.set(title=f"4-bit weights, {title}", xlabel="Rows of x (M)")
        axes.legend(frameon=False, loc="lower left", fontsize="x-small", ncols=3)
    panels[0].set(ylabel="Speed-up over cuBLAS FP16 on an H100", ylim=(0, None))
    figure.savefig(HERE / "speed-up.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
