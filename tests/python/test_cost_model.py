"""The sm_90 plugin's cost model against the committed timings, and its fitter."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

PROBE = Path(os.environ["TW_LIBRARY"]).parents[1] / "tests/libcost_probe.so"


@pytest.fixture
def fitter(monkeypatch):
    pytest.importorskip("scipy")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "timing")
    return importlib.import_module("fit_cost_model")


def constants_of(fitter):
    return np.array(list(fitter.read_constants().values()))


def test_the_choice_is_good_on_layers_that_no_fit_has_seen(fitter):
    cases = [case for case in fitter.read_timings() if fitter.is_held_out(case)]
    assert {case.layer for case in cases} == set(fitter.HELD_OUT)
    losses = fitter.Candidates(PROBE, cases).chosen_losses(constants_of(fitter))
    assert losses.mean() <= 0.02
    assert losses.max() <= 0.15


def test_the_fitter_recovers_from_wrong_constants(fitter):
    cases = [case for case in fitter.read_timings() if not fitter.is_held_out(case)][::5]
    wrong = constants_of(fitter) * np.resize([3, 1 / 3], len(constants_of(fitter)))
    candidates = fitter.Candidates(PROBE, cases)
    assert candidates.chosen_losses(wrong).mean() > 0.03
    fitted = fitter.fit(fitter.Candidates(PROBE, cases), wrong, 30)
    assert candidates.chosen_losses(fitted).mean() < 0.02


def test_constants_are_written_back_in_place(fitter, monkeypatch, tmp_path):
    original = fitter.HEADER.read_text()
    monkeypatch.setattr(fitter, "HEADER", tmp_path / "cost_model.h")
    fitter.HEADER.write_text(original)
    changed = {name: float(index + 1) for index, name in enumerate(fitter.read_constants())}
    fitter.write_constants(changed)
    assert fitter.read_constants() == changed
    assert fitter.CONSTANT.sub("", fitter.HEADER.read_text()) == fitter.CONSTANT.sub("", original)
