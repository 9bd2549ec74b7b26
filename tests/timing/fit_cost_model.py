"""Fits the sm_90 plugin's cost model to timings of its kernels, and writes the constants into cost_model.h."""

import argparse
import ctypes
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from heuristic import HELD_OUT, Case
from numpy.typing import NDArray
from scipy.optimize import minimize
from time_kernels import TIMINGS, read_timings

HEADER = Path(__file__).parents[2] / "plugins/cuda/gemm/hopper/cost_model.h"
CONSTANT = re.compile(r"(?<=  double )(\w+) = ([^;]+);")
# A kernel that is estimated this much slower than another counts as chosen 1/e as often. The fit goes from a blurred
# choice, whose loss is smooth, to a sharp one.
BLURS = (0.04, 0.02, 0.01)
TIME_WEIGHT = 1.0  # Of the times' squared relative errors. They keep the constants meaningful outside the timings.

Floats = NDArray[np.float64]


def read_constants() -> dict[str, float]:
    return {name: float(value) for name, value in CONSTANT.findall(HEADER.read_text())}


def write_constants(constants: dict[str, float]) -> None:
    HEADER.write_text(CONSTANT.sub(lambda found: f"{found[1]} = {constants[found[1]]:.3g};", HEADER.read_text()))


def is_held_out(case: Case) -> bool:
    return case.layer in HELD_OUT


class Candidates:
    """Every kernel that could be chosen in some cases. One that was not timed counts as the slowest that was."""

    def __init__(self, probe: Path, cases: Sequence[Case]) -> None:
        self.probe = ctypes.CDLL(str(probe))
        self.probe.candidate_name.restype = ctypes.c_char_p
        if self.probe.constant_count() != len(read_constants()):
            raise SystemExit(f"{probe} was built from another cost_model.h")
        self.cases = cases
        ends = [self.probe.candidate_count()]
        for case in cases:
            self.probe.add_candidates(case.op.encode(), *map(int, case.shape.split("x")))
            ends.append(self.probe.candidate_count())
        self.index = np.arange(ends[0], ends[-1])
        self.case = np.repeat(np.arange(len(cases)), np.diff(ends))
        names = [self.probe.candidate_name(int(index)).decode() for index in self.index]
        self.time = np.array([cases[own].times.get(name, np.nan) for own, name in zip(self.case, names, strict=True)])

    def starts(self) -> NDArray[np.intp]:
        return np.searchsorted(self.case, np.arange(len(self.cases)))

    def estimate(self, constants: Floats) -> Floats:
        times = np.empty(len(self.index))
        self.probe.estimate(constants.ctypes, self.index.ctypes, ctypes.c_int64(len(times)), times.ctypes)
        return times

    def losses(self) -> Floats:
        """Each candidate's, against the quickest of its case."""
        best, worst = (np.array([pick(case.times.values()) for case in self.cases])[self.case] for pick in (min, max))
        return np.where(np.isnan(self.time), worst, self.time) / best - 1

    def chosen_losses(self, constants: Floats) -> Floats:
        return self.losses()[np.lexsort((self.estimate(constants), self.case))[self.starts()]]

    def drop_hopeless(self, constants: Floats) -> None:
        times = self.estimate(constants)
        kept = ~np.isnan(self.time) | (times < 1.3 * np.minimum.reduceat(times, self.starts())[self.case])
        self.index, self.case, self.time = self.index[kept], self.case[kept], self.time[kept]


def fit(candidates: Candidates, constants: Floats, steps: int) -> Floats:
    """Minimises the expected loss of the choice. It works on logarithms, so that no constant turns negative."""
    candidates.drop_hopeless(constants)
    starts, case, losses = candidates.starts(), candidates.case, candidates.losses()
    timed = ~np.isnan(candidates.time)
    penalties, measured = losses + 30 * losses**2, np.log(candidates.time[timed])

    def objective(logarithms: Floats, blur: float) -> float:
        times = np.log(candidates.estimate(np.exp(logarithms)))
        odds = np.exp((np.minimum.reduceat(times, starts)[case] - times) / blur)
        expected = np.add.reduceat(odds * penalties, starts) / np.add.reduceat(odds, starts)
        return 100 * float(expected.mean() + TIME_WEIGHT * np.mean((times[timed] - measured) ** 2))

    logarithms = np.log(constants)
    for blur in BLURS:
        logarithms = minimize(objective, logarithms, (blur,), "BFGS", options={"maxiter": steps, "gtol": 1e-3}).x
    return np.array([float(f"{value:.3g}") for value in np.exp(logarithms)])


def report(title: str, candidates: Candidates, constants: Floats) -> None:
    losses = candidates.chosen_losses(constants)
    worst = candidates.cases[int(losses.argmax())]
    print(
        f"{title}: in {len(losses)} cases the choice loses {losses.mean():.1%} on average, "
        f"and {losses.max():.1%} at most ({worst.op} {worst.shape})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", type=Path, help="build/tests/libcost_probe.so")
    parser.add_argument("--timings", type=Path, default=TIMINGS)
    parser.add_argument("--steps", type=int, default=60, help="of each round; 0 only reports the losses")
    options = parser.parse_args()
    cases = read_timings(options.timings)
    fitted = [case for case in cases if not is_held_out(case)]
    named = read_constants()
    constants = np.array(list(named.values()))
    if options.steps > 0:
        constants = fit(Candidates(options.probe, fitted), constants, options.steps)
        write_constants(dict(zip(named, constants, strict=True)))
    report("Fitted layers", Candidates(options.probe, fitted), constants)
    report("Held-out layers", Candidates(options.probe, [case for case in cases if is_held_out(case)]), constants)


if __name__ == "__main__":
    main()
