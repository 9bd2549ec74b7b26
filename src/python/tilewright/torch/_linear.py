"""The 4-bit layer as a PyTorch module."""

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .._arguments import instance
from .._call import Array
from .._linear import linear
from .._quantizer import quantize_arrays
from .._source import Source
from .._weight import Csr, Weight
from ._state import checked_state, make_state, pack

# An operator takes only tensors. Each layer has a byte on its device, whose address stands for its weight, so that
# layers can share compiled code.
_WEIGHTS: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()


@torch.library.custom_op("tilewright::linear", mutates_args=())
def _operator(
    x: torch.Tensor,
    token: torch.Tensor,
    columns: int,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    smoothing: torch.Tensor | None,
    activation: str | None,
    compute: str | None,
    ortho_alpha: float,
) -> torch.Tensor:
    weight = _WEIGHTS.get(token.data_ptr())
    if weight is None:
        raise RuntimeError("a Tilewright layer's buffers were moved behind its back; move it with .to()")
    y: torch.Tensor = linear(x, weight, bias, activation, residual, compute, ortho_alpha, smoothing=smoothing)
    return y


@_operator.register_fake
def _(x: torch.Tensor, token: torch.Tensor, columns: int, *others: Any) -> torch.Tensor:
    return x.new_empty((x.shape[0], columns))


class Linear(torch.nn.Module):
    """Replaces nn.Linear for inference: it has no gradient. The arguments are those of `Weight` and of `linear`.

    It keeps a copy of its sources in host memory, for `state_dict` and for moves to another device.
    """

    token: torch.Tensor
    smoothing: torch.Tensor | None

    def __init__(
        self,
        sources: Source | Sequence[Source],
        bias: torch.Tensor | None = None,
        *,
        device: Any = "cpu",
        ortho: Csr | None = None,
        gated: bool = False,
        smoothing: Array = None,
        activation: str | None = None,
        compute: str | None = None,
        ortho_alpha: float = 1.0,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.compute = compute
        self.ortho_alpha = ortho_alpha
        self.register_buffer("token", torch.zeros(1, dtype=torch.uint8, device=device), persistent=False)
        own_bias = None if bias is None else instance(bias, "bias", torch.Tensor).detach().to(device, copy=True)
        self.register_parameter("bias", None if own_bias is None else torch.nn.Parameter(own_bias, False))
        given = sources if isinstance(sources, (list, tuple)) else [sources]
        state = make_state([instance(source, "a source", Source) for source in given], ortho, gated, smoothing)
        self._adopt(state, pack(state, self.token.device))

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, compute: str | None = None, **options: Any) -> "Linear":
        """Quantizes a layer with the options of `quantize_arrays`, and stays on its device."""
        arrays = quantize_arrays(instance(layer, "layer", torch.nn.Linear).weight.detach(), **options)
        smoothing = options.get("smoothing")
        device = layer.weight.device
        return cls(arrays.source(), layer.bias, device=device, ortho=arrays.ortho, smoothing=smoothing, compute=compute)

    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1])
        added = None if residual is None else residual.reshape(-1, residual.shape[-1])
        options = (self.activation, self.compute, self.ortho_alpha)
        y: torch.Tensor
        # The operator costs host time. Autograd needs it only to refuse a backward pass.
        if torch.compiler.is_compiling() or (torch.is_grad_enabled() and _any_requires_grad(x, residual, self.bias)):
            y = _operator(rows, self.token, self.out_features, self.bias, added, self.smoothing, *options)
        else:
            y = linear(rows, self.packed, self.bias, options[0], added, *options[1:], smoothing=self.smoothing)
        return y.view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def get_extra_state(self) -> dict[str, Any]:
        return self._state

    def set_extra_state(self, state: Any) -> None:
        state = checked_state(state)
        weight = pack(state, self.token.device)
        if (weight.shape, weight.gated) != (self.packed.shape, self.packed.gated):
            raise ValueError(f"the state has a weight of {weight.shape}, but the layer's is {self.packed.shape}")
        self._adopt(state, weight)

    def _adopt(self, state: dict[str, Any], weight: Weight) -> None:
        self._state = state
        self.packed = weight
        self.in_features = weight.shape[1]
        self.out_features = weight.shape[0] // (2 if weight.gated else 1)
        # No buffer, which .half() would round. A new token makes compiled code capture its graphs anew.
        self.smoothing = None if state["smoothing"] is None else state["smoothing"].to(self.token.device)
        self.token = torch.zeros_like(self.token)
        _WEIGHTS[self.token.data_ptr()] = weight

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Linear":
        device = fn(self.token).device
        weight = self.packed if device == self.token.device else pack(self._state, device)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if _WEIGHTS.get(self.token.data_ptr()) is not weight:
            self._adopt(self._state, weight)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("packed", "_compiled_call_impl")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        own = checked_state(self._state)
        self._adopt(own, pack(own, self.token.device))


def _any_requires_grad(*tensors: Any) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)


def quantize_model(model: torch.nn.Module, skip: Collection[str] = (), **options: Any) -> torch.nn.Module:
    """Replaces each nn.Linear inside it by `Linear.from_linear`, unless its name, or the last part, is in `skip`.

    Skip a layer whose parent reads its `.weight`. PyTorch's own attention and transformer layers are left alone.
    """
    skip = (skip,) if isinstance(skip, str) else skip
    reading = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)
    replaced: dict[torch.nn.Module, Linear] = {}
    places = []
    for name, layer in model.named_modules(remove_duplicate=False):
        path, _, own = name.rpartition(".")
        parent = model.get_submodule(path)
        if name and type(layer) is torch.nn.Linear and not ({name, own} & {*skip} or isinstance(parent, reading)):
            places.append(
                (parent, own, replaced.get(layer) or replaced.setdefault(layer, Linear.from_linear(layer, **options)))
            )
    for parent, own, replacement in places:  # Only now, so that a failure leaves the model whole.
        setattr(parent, own, replacement)
    return model
