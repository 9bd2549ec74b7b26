"""A model's memory on a device, and one pass of tokens through its blocks."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from ... import abi
from ..._library import Error
from ..._tensor import Tensor, host_scalar
from .._device import Device, Mode, Step, rows
from .._rope import Rope
from .._sequences import PAGE, Indices
from .contents import Contents, Loading, Parameter


def alpha(factor: float) -> Tensor | None:
    return None if factor == 1 else host_scalar(factor)


class Runtime:
    """Loaded parameters, and the buffers and caches that passes have asked for."""

    def __init__(self, device: Device, mode: Mode, hidden: int) -> None:
        self.device, self.mode, self.hidden = device, mode, hidden
        self.indices = Indices(device, mode)
        self.loaded: dict[Parameter, dict[str, Any]] = {}
        self.has_states = self.uses_a8 = False
        self._memory: dict[Hashable, Tensor] = {}

    def load(self, contents: Contents, tensors: Mapping[str, Any]) -> None:
        loading = Loading(self.device, self.mode, contents.prefix, tensors)
        self.loaded |= {parameter: parameter.load(loading) for parameter in contents.parameters}

    def memory(self, key: Hashable, shape: tuple[int, ...], dtype: str) -> Tensor:
        key = key, shape, dtype
        if key not in self._memory:
            self._memory[key] = self.device.empty(shape, dtype)
        return self._memory[key]

    def table(self, rope: Rope, name: str) -> Tensor:
        if (rope, name) not in self._memory:
            count = self.mode.max_tokens
            make = functools.partial(rope.table, name, count)
            self._memory[rope, name] = self.device.computed(rope.shape(count), "float32", make)
        return self._memory[rope, name]


class Tap(NamedTuple):
    """Where a product or a mixture of experts takes its input, so that the quantizer can read it there."""

    owner: Parameter
    at: int  # The number of steps before it.
    x: Tensor
    residual: Tensor | None = None
    factor: float = 1
    routes: tuple[Tensor, ...] = ()  # The experts' ids and weights.


class Pass:
    """The steps for `count` tokens of so many `sequences`. Which ones those are, the device reads when it runs them."""

    def __init__(self, runtime: Runtime, count: int, sequences: int, keeps_a16: bool = False) -> None:
        self._runtime = runtime
        self.mode, self.loaded, self.count = runtime.mode, runtime.loaded, count
        self.indices = runtime.indices.views(count, sequences)
        self.steps: list[Step] = []
        self.taps: list[Tap] = []
        self._last_product: Step | None = None
        self._in_a8 = self.mode.a8 and not keeps_a16
        # The residual stream is FP32, since real models' reaches the end of FP16's range.
        self.hidden = self.buffer("hidden", runtime.hidden, dtype="float32")
        self.normed = self.buffer("normed", runtime.hidden)

    def add(self, operation: str, attrs: abi.Sized | None, /, **tensors: Any) -> None:
        step = self._runtime.device.step(operation, attrs, **tensors)
        if operation == "linear" and self._last_product and "weight" in step.tensors:
            self._last_product.tensors["next_weight"] = step.tensors["weight"]
        if operation in ("linear", "moe"):  # Experts would push a hinted weight out of the cache.
            self._last_product = step if operation == "linear" else None
        self.steps.append(step)

    def multiply(self, operation: str, attrs: Callable[[int], abi.Sized], /, **tensors: Any) -> None:
        """In mode a8, if the model asks for it and these weights have it. `attrs` takes a TW_COMPUTE_*."""
        if not self.add_in_a8(operation, attrs, **tensors):
            self.add(operation, attrs(abi.COMPUTE_DEFAULT), **tensors)

    def add_in_a8(self, operation: str, attrs: Callable[[int], abi.Sized], /, **tensors: Any) -> bool:
        """The same, or else it adds nothing."""
        if not self._in_a8:
            return False
        try:
            self.add(operation, attrs(abi.COMPUTE_A8), **tensors)
        except Error as problem:
            if problem.status != abi.ERROR_UNSUPPORTED:
                raise
            return False
        self._runtime.uses_a8 = True
        return True

    def buffer(self, name: str, *shape: int, dtype: str | None = None) -> Tensor:
        """That shape for each token. All layers share it."""
        return rows(self._runtime.memory(name, (self.mode.rows, *shape), dtype or self.mode.dtype), self.count)

    def pages(self, owner: Hashable, *shape: int, ring: bool) -> Tensor:
        """A cache with that shape for each token."""
        count = self.mode.sequences * self.mode.ring if ring else self.mode.pages
        return self._runtime.memory(owner, (count, PAGE, *shape), self.mode.cache_dtype)

    def states(self, owner: Hashable, *shape: int, dtype: str) -> Tensor:
        """A pool with that shape for each sequence."""
        self._runtime.has_states = True
        return self._runtime.memory(owner, (self.mode.sequences, *shape), dtype)

    def angles(self, rope: Rope) -> dict[str, Tensor]:
        """As fields of tw_rotary_tensors."""
        tables = {name: self._runtime.table(rope, name) for name in ("cosines", "sines")}
        return tables | {"positions": self.indices.positions}

    def gate(
        self, x: Tensor, gate: Tensor, y: Tensor, residual: Tensor | None = None, activation: int | None = None
    ) -> None:
        """y = x times the gate's activation, by default its sigmoid, plus the residual."""
        attrs = abi.GateAttrs(activation=abi.ACTIVATION_SIGMOID if activation is None else activation)
        self.add("gate", attrs, x=x, gate=gate, y=y, residual=residual)
