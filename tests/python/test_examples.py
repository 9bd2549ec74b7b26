"""Each example checks its own result."""

import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_plain_ctypes():
    assert "[64.0, -64.0]" in output("-I", EXAMPLES / "plain_ctypes.py", tw.library_path())


def test_tensor_parallel(device):
    torch = pytest.importorskip("torch")
    ranks = 2 if device == "cpu" else min(torch.cuda.device_count(), 2)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    backend = "gloo" if device == "cpu" else "nccl"
    assert output(*launcher, EXAMPLES / "tensor_parallel.py", backend).count("relative error") == ranks
