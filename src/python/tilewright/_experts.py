"""The weights of a mixture of experts on a device."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

from . import abi
from ._arguments import instance
from ._context import shared_context
from ._library import Closable, Error, Handle, info, renamed
from ._plan import addresses
from ._source import ARRAYS, Source, argument_names
from ._tensor import device_name
from ._weight import _kind_of, _reader


def _listed(sources: Sequence[Source], name: str, count: int | None = None) -> list[Source]:
    if not isinstance(sources, Sequence):
        raise TypeError(f"{name} is a {type(sources).__name__}; expected a sequence with a Source for each expert")
    if not sources or count not in (None, len(sources)):
        raise ValueError(f"{name} has {len(sources)} sources; expected {count or 'one at least'}, one for each expert")
    return [instance(source, f"{name}[{index}]", Source) for index, source in enumerate(sources)]


class Stack(Closable):
    """E matrices [N, K] of one weight type, imported exactly and packed for one device.

    Args:
        sources: One for each expert. Slices of one array [E, ...] need no copy.
        device: "cpu" or one such as "cuda:0". By default that of the sources' arrays.
        up: Each expert's up projection, if `sources` are their gates.
        fused: Each source holds a gate and its up projection, as "halves" or "interleaved" in even and odd rows. The
            rows of its shard then count within the gate, and cut both alike.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        device: Any = None,
        *,
        up: Sequence[Source] | None = None,
        fused: str | None = None,
    ) -> None:
        first = _listed(sources, "sources")
        second = [] if up is None else _listed(up, "up", len(first))
        if fused not in (None, "halves", "interleaved"):
            raise ValueError(f"fused is {fused!r}; expected 'halves', 'interleaved' or None")
        if fused and second:
            raise ValueError(f"fused is {fused!r}, so sources hold the up projections; leave up out")
        parts = first + second
        call = _reader([(name, getattr(source, name)) for source in parts for name in ARRAYS])
        self.device = call.device if device is None else device_name(device)
        self.gated = bool(fused or second)
        operands = [{name: call.optional(getattr(source, name), name) for name in ARRAYS} for source in parts]
        structs = [source._struct(**addresses(own)) for source, own in zip(parts, operands, strict=True)]
        for struct in structs:
            if struct.n_count == struct.n:
                struct.n_count = 0  # All of them, which in a fused source are n / 2.
        pointers = (ctypes.c_void_p * len(structs))(*map(ctypes.addressof, structs))
        attrs = abi.StackAttrs(
            flags=(abi.STACK_GATED if self.gated else 0) | (abi.STACK_INTERLEAVED if fused == "interleaved" else 0),
            experts=len(first),
            sources=ctypes.addressof(pointers),
            up_sources=ctypes.addressof(pointers) + len(first) * ctypes.sizeof(ctypes.c_void_p) if second else None,
            stream=call.stream if call.device == self.device else 0,
        )
        context = shared_context(self.device)._open("context")
        try:
            self._handle = Handle.create("tw_stack_create", "stack", context, ctypes.byref(attrs))
        except Error as problem:
            names = argument_names(first) | {f"up_{old}": f"up_{new}" for old, new in argument_names(second).items()}
            raise Error(str(renamed(problem, names)).replace("up_sources[", "up["), problem.status) from None
        self._handle.sources = tuple((f"the experts' {name}", array) for name, array in call.sources)
        details = info("tw_stack_get_info", abi.StackInfo, self._handle)
        self.shape: tuple[int, int, int] = (details.experts, details.n, details.k)
        self.memory_size: int = details.memory_size
        # As a Weight's: stacks that agree in all this share their plans.
        self._kind = repr((self.shape, self.gated, self.memory_size, *dict.fromkeys(map(_kind_of, parts, operands))))

    @property
    def outputs(self) -> int:
        """The columns of a product with it: N, or N / 2 if it is gated."""
        return self.shape[1] // 2 if self.gated else self.shape[1]

    def __repr__(self) -> str:
        return f"<Stack {' x '.join(map(str, self.shape))} on {self.device}{', closed' if self.closed else ''}>"


def _stack(name: str, sources: Sequence[Source], device: Any, **options: Any) -> Stack:
    """Its errors call the sources by the caller's name for them."""
    try:
        return Stack(sources, device, **options)
    except Error as problem:
        raise Error(re.sub(r"\bsources\[", f"{name}[", str(problem)), problem.status) from None


class Experts(Closable):
    """A layer's experts, for `moe`. The attributes `up` and `down` are its two Stacks.

    Args:
        gate: A Source [I, H] for each expert, as is `up`. None for experts without a gate, or with `fused`.
        down: A Source [H, I] for each. Their weight type may differ from that of gate and up.
        device: "cpu" or one such as "cuda:0". By default that of the arrays of gate and up.
        fused: Each of `up` is [2I, H] and holds the gate too, as in `Stack`.
    """

    def __init__(
        self,
        gate: Sequence[Source] | None,
        up: Sequence[Source],
        down: Sequence[Source],
        device: Any = None,
        *,
        fused: str | None = None,
    ) -> None:
        count = len(_listed(up, "up"))
        down = _listed(down, "down", count)
        if gate is None:
            self.up = _stack("up", up, device, fused=fused)
        elif fused is not None:
            raise ValueError(f"fused is {fused!r}, so up holds the gates; pass None for gate")
        else:
            self.up = _stack("gate", _listed(gate, "gate", count), device, up=up)
        self.device = self.up.device
        self.down = _stack("down", down, self.device)
        self.shape: tuple[int, int, int] = (count, self.up.shape[2], self.up.outputs)  # E, H and I.
        if self.down.shape != self.shape:
            raise ValueError(f"down has matrices of shape {self.down.shape[1:]}; expected (H, I) = {self.shape[1:]}")
        self.memory_size = self.up.memory_size + self.down.memory_size
        self._handle = self.up._handle

    def close(self) -> None:
        super().close()
        self.up.close()
        self.down.close()

    def __repr__(self) -> str:
        return f"<Experts {' x '.join(map(str, self.shape))} on {self.device}{', closed' if self.closed else ''}>"
