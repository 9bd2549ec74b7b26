"""The 4-bit layer as a PyTorch module."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._arguments import instance, real
from .._autograd import refuse_tangents
from .._call import Array
from .._linear import linear
from .._quantizer import quantize_arrays
from .._source import Source
from .._stages import activation_number
from .._weight import Csr, Weight, compute_mode
from ._pretrained import guard_save_pretrained
from ._refusals import missing_gradient, refuse_meta
from ._state import checked_state, host_csr, make_state, pack
from ._token import Binding, weight_of

_is_jit_tracing: Callable[[], bool] = getattr(torch.jit, "is_tracing", bool)  # PyTorch is dropping that tracer.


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
    y: torch.Tensor = linear(x, weight_of(token), bias, activation, residual, compute, ortho_alpha, smoothing=smoothing)
    return y


@_operator.register_fake
def _(x: torch.Tensor, token: torch.Tensor, columns: int, bias: Any, residual: Any, *others: Any) -> torch.Tensor:
    refuse_meta(x, token=token, bias=bias, residual=residual)
    return x.new_empty((x.shape[0], columns))


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, _, _, bias, *_ = inputs
    ctx.x_shape, ctx.bias_shape = x.shape, None if bias is None else bias.shape


def _differentiate(ctx: Any, y_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    needs_x, _, _, needs_bias, needs_residual, *others = ctx.needs_input_grad
    of_x = missing_gradient(y_gradient, "x").expand(ctx.x_shape) if needs_x else None
    of_bias = missing_gradient(y_gradient, "the bias").expand(ctx.bias_shape) if needs_bias else None
    return of_x, None, None, of_bias, y_gradient if needs_residual else None, *[None] * len(others)


_operator.register_autograd(_differentiate, setup_context=_save)


class Linear(torch.nn.Module):
    """Replaces nn.Linear for inference. The arguments are those of `Weight` and of `linear`.

    Only the residual has a gradient: a backward pass that needs that of x or of the bias raises. Under autocast, x and
    the result take autocast's type.

    It keeps a copy of its sources in host memory, for `state_dict` and for moves to another device.
    """

    token: torch.Tensor
    bias: torch.nn.Parameter | None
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
        activation_number(activation)  # A mistake must show before `quantize_model` drops the float layers.
        if activation == "tanh_cap":
            raise ValueError("activation is 'tanh_cap', but a layer has no cap; apply it with `epilogue`")
        compute_mode(compute)
        self.activation = activation
        self.compute = compute
        self.ortho_alpha = real(ortho_alpha, "ortho_alpha")
        self.register_buffer("token", torch.zeros(1, dtype=torch.uint8, device=device), persistent=False)
        own_bias = None if bias is None else instance(bias, "bias", torch.Tensor).detach().to(device, copy=True)
        self.register_parameter("bias", None if own_bias is None else torch.nn.Parameter(own_bias, False))
        given = sources if isinstance(sources, (list, tuple)) else [sources]
        state = make_state([instance(source, "a source", Source) for source in given], ortho, gated, smoothing)
        weight = pack(state, self.token.device)
        for name, vector, size in (("bias", bias, weight.shape[0]), ("smoothing", state["smoothing"], weight.shape[1])):
            if vector is not None and vector.shape != (size,):
                raise ValueError(f"{name} has shape {tuple(vector.shape)}; expected {(size,)}")
        self._adopt(state, weight)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, compute: str | None = None, **options: Any) -> "Linear":
        """Quantizes a layer with the options of `quantize_arrays`, and keeps its device and its training flag."""
        arrays = quantize_arrays(instance(layer, "layer", torch.nn.Linear).weight.detach(), **options)
        smoothing = options.get("smoothing")
        device = layer.weight.device
        made = cls(arrays.source(), layer.bias, device=device, ortho=arrays.ortho, smoothing=smoothing, compute=compute)
        return made.train(layer.training)

    @property
    def ortho(self) -> Csr | None:
        """A copy of (indptr, columns, values), or None. Work that uses the old one must finish before it is set."""
        return host_csr(self._state["ortho"])

    @ortho.setter
    def ortho(self, ortho: Csr | None) -> None:
        self._packed.ortho = stored = host_csr(ortho)
        self._adopt(self._state | {"ortho": stored}, self._packed)

    def dequantize(self) -> torch.Tensor:
        """Base + ortho_alpha * Ortho, as float32 [N, K] in host memory."""
        return torch.from_numpy(self._packed.dequantize(ortho_alpha=self.ortho_alpha))

    def forward(self, input: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = input  # nn.Linear's name for it.
        if x.dim() == 0:
            raise ValueError(f"x has no dimensions; expected [..., {self.in_features}]")
        shape = (*x.shape[:-1], self.out_features)
        if residual is not None and residual.shape != shape:
            raise ValueError(f"residual has shape {tuple(residual.shape)}; expected that of the result, {shape}")
        refuse_tangents(x=x, residual=residual, bias=self.bias)
        rows = _autocast(x).reshape(-1, x.shape[-1])
        added = None if residual is None else residual.reshape(-1, self.out_features)
        options = (self.activation, self.compute, self.ortho_alpha)
        y: torch.Tensor
        # The operator costs host time. Only tracers and autograd need it.
        if _is_traced(x) or (torch.is_grad_enabled() and _any_requires_grad(x, residual, self.bias)):
            y = _operator(rows, self.token, self.out_features, self.bias, added, self.smoothing, *options)
        else:
            y = linear(
                rows, weight_of(self.token), self.bias, options[0], added, *options[1:], smoothing=self.smoothing
            )
        return y.view(shape)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def get_extra_state(self) -> dict[str, Any]:
        return self._state

    def set_extra_state(self, state: Any) -> None:
        state = checked_state(state)
        weight = pack(state, self.token.device)
        if (weight.shape, weight.gated) != (self._packed.shape, self._packed.gated):
            raise ValueError(f"the state's weight is {_describe(weight)}, but the layer's is {_describe(self._packed)}")
        self._adopt(state, weight)

    def _adopt(self, state: dict[str, Any], weight: Weight) -> None:
        self._state = state
        self.in_features = weight.shape[1]
        self.out_features = weight.shape[0] // (2 if weight.gated else 1)
        # No buffer, which .half() would round. A new token makes compiled code capture its graphs anew.
        self.smoothing = None if state["smoothing"] is None else state["smoothing"].to(self.token.device)
        self.token = torch.zeros_like(self.token)
        self._binding = Binding(self.token, weight)
        guard_save_pretrained(Linear)

    @property
    def _packed(self) -> Weight:
        return self._binding.weight

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Linear":
        device = fn(self.token).device
        weight = self._packed if device == self.token.device else pack(self._state, device)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if weight is not self._packed or self.token.data_ptr() != self._binding.address:
            self._adopt(self._state, weight)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_binding", "_compiled_call_impl")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        own = checked_state(self._state)
        self._adopt(own, pack(own, self.token.device))

    def __copy__(self) -> "Linear":
        # The copy has its own token and can be moved alone, so it shares no table and no Parameter object.
        state = self.__getstate__()
        other = type(self).__new__(type(self))
        other.__setstate__(state | {name: copy.copy(v) for name, v in state.items() if isinstance(v, (dict, set))})
        if self.bias is not None:
            other.bias = torch.nn.Parameter(self.bias.detach(), self.bias.requires_grad)
        return other


def _describe(weight: Weight) -> str:
    return f"{weight.shape} and {'gated' if weight.gated else 'not gated'}"


def _autocast(x: torch.Tensor) -> torch.Tensor:
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and x.dtype in (torch.float32, torch.float16, torch.bfloat16):
        return x.to(torch.get_autocast_dtype(kind))
    return x


def _is_traced(x: torch.Tensor) -> bool:
    return torch.compiler.is_compiling() or torch.overrides.has_torch_function_unary(x) or _is_jit_tracing()


def _any_requires_grad(*tensors: Any) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)
