"""One call on arrays: their views, its stream, its plan and its workspace."""

import contextlib
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, TypeVar

from . import _dlpack, abi
from ._context import shared_context
from ._frameworks import Framework, framework_of, workspace
from ._library import Error, renamed
from ._plan import Operands, Plan
from ._tensor import Tensor, host_scalar, merged

Array = Any
_T = TypeVar("_T")

_ARGUMENTS = {
    "y": "out",
    "sum": "sum_out",
    "rng": "seed",
    "dense_weight": "w",
    "query": "q",
    "key_scale": "k_scale",
    "value_scale": "v_scale",
    "query_norm_weight": "q_norm_weight",
    "key_norm_weight": "k_norm_weight",
}
_MOST_KEPT = 1024
# Plans hold no memory on a device and belong to no stream, so all threads and graphs share these.
_PLANS: dict[Hashable, Plan] = {}


def bound(count: int) -> int:
    """The power of two that a plan for so many rows is made for."""
    return 1 << (count - 1).bit_length() if count > 1 else 1


class Call:
    """The first array decides the device, the stream and the type of the results.

    `sources` are the inputs that PyTorch's autograd follows, by name. A backward pass through what `run` makes of them
    raises.
    """

    __slots__ = ("_like", "_outputs", "_waits", "device", "first", "framework", "sources", "stream")

    def __init__(self, array: Array, name: str) -> None:
        self._like = array
        self.framework = framework = framework_of(array, name)
        self.device = device = framework.device(array, name)
        self.stream = 0 if device == "cpu" else framework.stream(device)
        self._waits = framework.waits and device != "cpu"
        self.sources: list[tuple[str, Array]] = []
        self._outputs: list[tuple[str, Array]] = []
        self._follow(framework, array, name)
        self.first = framework.read(array, name, device, self.stream)

    def _follow(self, framework: Framework, array: Array, name: str) -> None:
        source = framework.source(array, name)
        if source is not None:
            self.sources.append((name, source))

    def read(self, array: Array, name: str) -> Tensor:
        framework = framework_of(array, name)
        device = framework.device(array, name)
        if device not in ("cpu", self.device):
            raise ValueError(f"{name} is on {device}; expected {self.device}")
        self._follow(framework, array, name)
        if framework is self.framework or device == "cpu":
            return framework.read(array, name, device, self.stream)
        self._waits = True  # Its own framework does not know that this stream uses it.
        return _dlpack.read(array, name, self.stream)[0]

    def optional(self, array: Array, name: str) -> Tensor | None:
        return None if array is None else self.read(array, name)

    def scalar(self, value: Array, name: str, default: float | None = None) -> Tensor | None:
        """A number or an array; nothing for the number that the library assumes."""
        if value is None or not isinstance(value, (float, int, Real)):
            return self.optional(value, name)
        return None if value == default else host_scalar(float(value))

    def write(self, array: Array, name: str) -> Tensor:
        tensor = self.read(array, name)
        framework_of(array, name).prepare_write(array, name, self.stream)
        self._outputs.append((name, array))
        return tensor

    def result(
        self, shape: tuple[int, ...], dtype: str, out: Array = None, *, zeroed: bool = False
    ) -> tuple[Array, Tensor]:
        """`out`, or a new array. One that the library may write only in part must be `zeroed`."""
        if out is None:
            out = (self.framework.zeros if zeroed else self.framework.empty)(self._like, shape, dtype)
            self._outputs.append(("out", out))
            return out, self.framework.read(out, "out", self.device, self.stream)
        tensor = self.write(out, "out")
        if tensor.shape != shape:
            raise ValueError(f"out has shape {tensor.shape}; expected {shape}")
        return out, tensor

    def run(
        self, operation: str, key: Hashable, attrs: Callable[[], abi.Sized | None], operands: Operands, overlap: bool
    ) -> Plan:
        """`key` holds all that the plan depends on."""
        if self.sources:
            from . import _autograd

            _autograd.check_outputs(self.sources, self._outputs)
        key = (operation, self.device, key)
        try:
            plan = _PLANS.get(key)
        except TypeError:
            attrs()  # It names the option that is of no usable type.
            raise
        try:
            plan = plan or remember(_PLANS, key, Plan(shared_context(self.device), operation, attrs(), **operands))
            size = plan.workspace_size
            address, owner = workspace(self.framework, self._like, size, self.device, self.stream)
            plan._enqueue(operands, self.stream, address, size, overlap)
        except Error as problem:
            raise renamed(problem, _ARGUMENTS) from None
        if self.sources:
            _autograd.refuse_backward(operation, self.sources, self._outputs)
        if self._waits:
            shared_context(self.device).synchronize(self.stream)
        del owner
        return plan


def remember(cache: dict[Hashable, _T], key: Hashable, value: _T) -> _T:
    if len(cache) >= _MOST_KEPT:
        with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # Another thread was quicker.
            del cache[next(iter(cache))]
    return cache.setdefault(key, value)


def as_rows(operands: dict[str, Any], first: str, matrices: tuple[str, ...], columns: tuple[str, ...] = ()) -> None:
    """Gives [M, K] or [B, M, K] to those with other dimensions, as the first has. `columns` have one fewer."""
    shape = operands[first].shape
    if len(shape) in (2, 3):
        return
    if not shape:
        raise ValueError(f"{first} has no dimensions; expected at least one")
    ndim = 2 if len(shape) == 1 else 3
    for name in matrices:
        tensor = operands.get(name)
        if tensor is None:
            continue
        if tensor.shape[:-1] != shape[:-1]:
            raise ValueError(f"{name} has shape {tensor.shape}, whose rows are not those of {first}, {shape}")
        operands[name] = merged(tensor, ndim, name)
    for name in columns:
        if operands.get(name) is not None and operands[name].shape == shape[:-1]:
            operands[name] = merged(operands[name], ndim - 1, name)
