"""Each example checks its own result."""

import re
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


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/fp8.md", "docs/experts.md", "docs/sampling.md", "docs/delta-rule.md"]
)
def test_the_code_in_the_docs_runs(page):
    code = "".join(re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / page).read_text(), re.S))
    if "torch" in code:
        pytest.importorskip("torch")
    result = "logprobs" if "sampling" in page else "y"
    assert output("-c", code + f"print(np.isfinite({result}).all())") == "True\n"


def output_of_processes(ranks, *arguments):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return output(*launcher, *arguments)


def test_expert_parallel():
    pytest.importorskip("torch")
    assert output_of_processes(2, EXAMPLES / "expert_parallel.py").count("relative error") == 2


def test_tensor_parallel(device):
    torch = pytest.importorskip("torch")
    ranks = 2 if device == "cpu" else min(torch.cuda.device_count(), 2)
    backend = "gloo" if device == "cpu" else "nccl"
    assert output_of_processes(ranks, EXAMPLES / "tensor_parallel.py", backend).count("relative error") == ranks
