"""One fixture, `xp`, for every framework on every device. A test that takes it runs on them all."""

import os

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
SEED = int(os.environ.get("TW_TEST_SEED") or np.random.SeedSequence().entropy % 2**32)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    if config.option.markexpr == "gpu" and "cuda:0" not in tw.devices():
        pytest.exit("skipped: this machine has no GPU", returncode=77)


def pytest_collection_modifyitems(items):
    # Once started, JAX polls its streams from a thread of its own. CUDA forbids that during PyTorch's captures, and
    # ends both. A test's name does not always show its parameters.
    items.sort(key=lambda item: "jax" in item.nodeid or ("jax", "cuda:0") in _backends(item))


def _backends(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return [given[name] for name in ("xp", "mutable", "device") if name in given]


def pytest_report_header():
    return f"TW_TEST_SEED={SEED}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda:0" not in tw.devices():
        pytest.skip("this machine has no GPU")


class Backend:
    """Moves NumPy arrays to a framework and back."""

    def __init__(self, name, device):
        self.name, self.device = name, device
        self.module = pytest.importorskip(name)

    def __call__(self, array, dtype=None):
        array = np.asarray(array).astype(getattr(ml_dtypes, dtype, dtype) if dtype else np.asarray(array).dtype)
        if self.name == "torch":
            raw = self.module.from_numpy(array.reshape(-1).view(np.uint8).copy()).to(self.device)
            return raw.view(getattr(self.module, array.dtype.name)).view(array.shape)
        if self.name == "jax":
            return self.module.device_put(array, self.module.devices("cpu" if self.device == "cpu" else "gpu")[0])
        return self.module.asarray(array)

    def values(self, array):
        if self.name == "torch":
            return array.detach().cpu().double().numpy()
        return np.asarray(array.get() if self.name == "cupy" else array).astype(np.float64)


def _on(device, *names):
    marks = () if device == "cpu" else pytest.mark.gpu
    return [pytest.param((name, device), id=f"{name}-{device}", marks=marks) for name in names]


@pytest.fixture(params=_on("cpu", "numpy", "torch", "jax") + _on("cuda:0", "torch", "cupy", "jax"))
def xp(request):
    return Backend(*request.param)


@pytest.fixture(params=_on("cpu", "numpy", "torch") + _on("cuda:0", "torch", "cupy"))
def mutable(request):
    """The same, less JAX, whose arrays cannot be written."""
    return Backend(*request.param)


@pytest.fixture(params=_on("cpu", "torch") + _on("cuda:0", "torch"))
def device(request):
    return request.param[1]


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)
