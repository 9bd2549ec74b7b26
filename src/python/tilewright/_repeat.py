"""The short way for a call like an earlier one: its structs are kept, and only their addresses change."""

import ctypes
import threading
from collections.abc import Hashable, Mapping
from typing import Any

from . import abi
from ._call import Array, Call, remember
from ._frameworks import framework_of, workspace
from ._library import Handle
from ._plan import Operands, Plan, addresses
from ._tensor import Tensor

# Each thread has its own.
_REPEATS: dict[Hashable, "Repeat"] = {}


def find(arrays: Mapping[str, Array], options: Hashable) -> tuple[Hashable, "Repeat | None"]:
    """The call's key, which is all but the addresses, and its Repeat. A call that must go the long way has neither."""
    try:
        layout = framework_of(arrays["x"], "x").layout
        key = (threading.get_ident(), options, *arrays, *map(layout, arrays.values()))
        found = _REPEATS.get(key)
    except (AttributeError, TypeError, RuntimeError):
        return None, None
    return key, None if found is None or found.busy else found


def record(
    key: Hashable, call: Call, plan: Plan, arrays: Mapping[str, Array], operands: Operands, y: Tensor, overlap: bool
) -> None:
    if key is not None and all(framework_of(array, name) is call.framework for name, array in arrays.items()):
        remember(_REPEATS, key, Repeat(call, plan, {*arrays, "y"}, operands, y, overlap))


class Repeat:
    """It keeps neither arrays nor weights alive, only the numbers that were passed as tensors."""

    def __init__(
        self, call: Call, plan: Plan, changing: set[str], operands: Operands, y: Tensor, overlap: bool
    ) -> None:
        self.busy = False  # A signal handler or a finalizer may call in the middle of a call.
        self._framework = call.framework
        self._device = call.device
        self._plan = plan
        self._result = (y.shape, y.dtype)
        self._tensors = {
            name: Tensor(0, old.shape, old.dtype, old.device, old.strides) if name in changing else old
            for name, old in operands.items()
            if isinstance(old, Tensor)
        }
        self._words = {name: self._tensors[name]._storage for name in changing}  # The first is the address.
        self._struct = plan._struct(**addresses(self._tensors))
        self._launch = abi.Launch(flags=abi.LAUNCH_OVERLAP if overlap else 0, workspace_size=plan.workspace_size)
        self._arguments: tuple[Any, ...] = (plan._open("plan"), ctypes.byref(self._struct), ctypes.byref(self._launch))

    def run(self, arrays: Mapping[str, Array], handles: Mapping[str, Handle]) -> Array:
        self.busy = True
        try:
            return self._run(arrays, handles)
        finally:
            self.busy = False

    def _run(self, arrays: Mapping[str, Array], handles: Mapping[str, Handle]) -> Array:
        framework, device, launch = self._framework, self._device, self._launch
        x, y = arrays["x"], arrays.get("y")
        launch.stream = stream = 0 if device == "cpu" else framework.stream(device)
        if y is None:
            y = framework.empty(x, *self._result)
            self._words["y"][0] = framework.address(y)
        else:
            framework.prepare_write(y, "out", stream)
        for name, array in arrays.items():
            self._words[name][0] = framework.address(array)
        for name, handle in handles.items():
            setattr(self._struct, name, handle.value)
        launch.workspace, owner = workspace(framework, x, self._plan.workspace_size, device, stream)
        self._plan._run(*self._arguments)
        del owner
        return y
