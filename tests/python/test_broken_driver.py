"""A model is put on the CPU by default only if there is no driver or no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

MOCK = Path(os.environ["TW_LIBRARY"]).parents[1] / "tests/mock"
MODEL = Path(__file__).parent / "data/model_v1"


@pytest.mark.parametrize(("code", "expected"), [(803, "error 803"), (100, "on cpu")])
def test_the_default_device(code, expected):
    script = "import sys, tilewright.model as m; print('on', m.Model(sys.argv[1]).device)"
    driver = {"LD_LIBRARY_PATH": str(MOCK), "MOCK_CUDA": "13000", "MOCK_GPUS": "90", "MOCK_INIT": str(code)}
    done = subprocess.run(
        [sys.executable, "-c", script, MODEL], env=os.environ | driver, capture_output=True, text=True, check=False
    )
    assert expected in done.stdout + done.stderr
    assert (done.returncode == 0) == (code == 100)
