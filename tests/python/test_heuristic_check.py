"""tests/timing/heuristic.py: its verdicts on made-up times, and its use of the real tool."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "timing/heuristic.py"
FAKE_TOOL = """#!/bin/sh
while [ "$1" != --csv ]; do shift; done
cp "$0.csv" "$2"
"""


def check(tool, *options):
    command = [sys.executable, SCRIPT, tool, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | {"TW_PLUGIN": "cpu"})


@pytest.mark.parametrize(
    ("op", "layer", "cublas", "times", "fault"),
    [
        ("w4a16", "2048x2048", 81, [100, 200, 92], None),
        ("w4a16", "2048x2048", 81, [100, 200, 90], "behind the best; the best is kernel2"),
        ("w4a8", "32x4096", 300, [100, 90], "behind the best; the best is kernel1"),
        ("w4a16", "2048x2048", 79, [100, 95], "behind cuBLAS"),
        ("w4a16", "2048x704", 79, [100], None),
        ("w4a16", "2048x2049", 79, [100], None),
        ("w4a16", "2049x2048", 79, [100], None),
        ("dense", "2048x2048", 79, [100], None),
    ],
)
def test_verdicts(tmp_path, op, layer, cublas, times, fault):
    tool = tmp_path / "tw"
    tool.write_text(FAKE_TOOL)
    tool.chmod(0o755)
    rows = ["# a title", "op,case,us", f"cublas_fp16,7x{layer},{cublas}"]
    rows += [f"{op}/kernel{rank},7x{layer},{time}" for rank, time in enumerate(times)]
    (tmp_path / "tw.csv").write_text("\n".join(rows))
    result = check(tool, "--layers", layer)
    assert result.returncode == (1 if fault else 0)
    assert f"{0 if fault else 1} of 1 cases passed" in result.stdout
    assert (fault or "loses") in result.stdout


@pytest.fixture
def real_tool():
    tool = Path(os.environ.get("TW_LIBRARY", "/")).parent.parent / "bin/tw"
    if not tool.exists():
        pytest.skip("TW_LIBRARY names no build folder's library")
    return tool


def test_reads_what_the_tool_writes(real_tool, tmp_path):
    result = check(real_tool, "--layers", "32x704,40x128", "--rows", "2,17", "--kernels", "1", "--keep", tmp_path)
    assert "12 of 12 cases passed" in result.stdout
    assert sorted(file.name for file in tmp_path.iterdir()) == ["32x704.csv", "40x128.csv"]


@pytest.mark.parametrize(
    ("options", "cause"), [(["--rows", "0"], '--shape has "0"'), (["--op", "import"], "no kernels")]
)
def test_measuring_nothing_is_no_pass(real_tool, options, cause):
    result = check(real_tool, "--layers", "32x128", *options)
    assert result.returncode == 1
    assert cause in result.stderr
