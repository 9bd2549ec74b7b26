"""What the modules with a packed weight share: how they move, and how they are saved and copied."""

import abc
import copy
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from ._pretrained import guard_save_pretrained
from ._token import Binding

_Handle = TypeVar("_Handle")
_Self = TypeVar("_Self", bound="PackedModule[Any]")
_is_jit_tracing: Callable[[], bool] = getattr(torch.jit, "is_tracing", bool)  # PyTorch is dropping that tracer.


class PackedModule(torch.nn.Module, abc.ABC, Generic[_Handle]):
    """Its state holds checkpoint tensors in host memory. They are packed anew for each device that it moves to."""

    token: torch.Tensor

    def __init__(self, device: Any) -> None:
        torch.nn.Module.__init__(self)  # Not super(), which may be an nn.Linear.
        self.register_buffer("token", torch.zeros(1, dtype=torch.uint8, device=device), persistent=False)

    @abc.abstractmethod
    def _checked(self, state: Any) -> dict[str, Any]:
        """A copy in host memory, wherever torch.load has put it."""

    @abc.abstractmethod
    def _pack(self, state: dict[str, Any], device: torch.device) -> _Handle: ...

    @abc.abstractmethod
    def _describe(self, packed: _Handle) -> str:
        """What another state has to agree in."""

    def get_extra_state(self) -> dict[str, Any]:
        return self._state

    def set_extra_state(self, state: Any) -> None:
        state = self._checked(state)
        packed = self._pack(state, self.token.device)
        if (theirs := self._describe(packed)) != (own := self._describe(self._packed)):
            raise ValueError(f"the state's weight is {theirs}, but the layer's is {own}")
        self._change(state, packed)

    def _change(self, state: dict[str, Any], packed: _Handle) -> None:
        """Takes weights that may be others than it had."""
        self._adopt(state, packed)

    def _adopt(self, state: dict[str, Any], packed: _Handle) -> None:
        self._state = state
        self.token = torch.zeros_like(self.token)  # A new token makes compiled code capture its graphs anew.
        self._binding = Binding(self.token, packed)
        guard_save_pretrained(PackedModule)

    @property
    def _packed(self) -> _Handle:
        packed: _Handle = self._binding.weight
        return packed

    def _apply(self: _Self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> _Self:
        device = fn(self.token).device
        packed = self._packed if device == self.token.device else self._pack(self._state, device)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if packed is not self._packed or self.token.data_ptr() != self._binding.address:
            self._adopt(self._state, packed)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_binding", "_compiled_call_impl")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        own = self._checked(self._state)
        self._adopt(own, self._pack(own, self.token.device))

    def __copy__(self: _Self) -> _Self:
        # The copy has its own token and can be moved alone, so it shares no table and no Parameter object.
        state = self.__getstate__()
        other = type(self).__new__(type(self))
        other.__setstate__(state | {name: copy.copy(v) for name, v in state.items() if isinstance(v, (dict, set))})
        for name, parameter in self.named_parameters(recurse=False):
            setattr(other, name, torch.nn.Parameter(parameter.detach(), parameter.requires_grad))
        return other


def autocast(x: torch.Tensor) -> torch.Tensor:
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and x.dtype in (torch.float32, torch.float16, torch.bfloat16):
        return x.to(torch.get_autocast_dtype(kind))
    return x


def is_traced(x: torch.Tensor) -> bool:
    return torch.compiler.is_compiling() or torch.overrides.has_torch_function_unary(x) or _is_jit_tracing()


def needs_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
