"""The 4-bit layer as a PyTorch module."""

from collections.abc import Sequence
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
from ._operator import linear_operator
from ._packed import PackedModule, autocast, is_traced, needs_gradient
from ._state import checked_state, host_csr, host_tensor, make_state, pack
from ._token import weight_of


class Linear(PackedModule[Weight]):
    """Replaces an nn.Linear whose weight is frozen. The arguments are those of `Weight` and of `linear`.

    x, the bias and the residual have gradients. Under autocast, x and the result take autocast's type.

    It keeps a copy of its sources in host memory, for `state_dict` and for moves to another device.
    """

    bias: torch.nn.Parameter | None
    smoothing: torch.Tensor | None
    _keep = staticmethod(host_tensor)  # Makes a source's array part of the state.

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
        super().__init__(device)
        activation_number(activation)  # A mistake must show before `quantize_model` drops the float layers.
        if activation == "tanh_cap":
            raise ValueError("activation is 'tanh_cap', but a layer has no cap; apply it with `epilogue`")
        compute_mode(compute)
        self.activation = activation
        self.compute = compute
        self.ortho_alpha = real(ortho_alpha, "ortho_alpha")
        own_bias = None if bias is None else instance(bias, "bias", torch.Tensor).detach().to(device, copy=True)
        self.register_parameter("bias", None if own_bias is None else torch.nn.Parameter(own_bias, False))
        given = sources if isinstance(sources, (list, tuple)) else [sources]
        parts = [instance(source, "a source", Source) for source in given]
        state = make_state(parts, ortho, gated, smoothing, self._keep)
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
        self._change(self._state | {"ortho": stored}, self._packed)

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
        rows = autocast(x).reshape(-1, x.shape[-1])
        added = None if residual is None else residual.reshape(-1, self.out_features)
        options = (self.activation, self.compute, self.ortho_alpha)
        y: torch.Tensor
        # The operator costs host time. Only tracers and autograd need it.
        if is_traced(x) or needs_gradient(x, residual, self.bias):
            y = linear_operator(
                rows, self.token, self.out_features, self.bias, added, self.smoothing, *options, self._gated
            )
        else:
            y = linear(
                rows, weight_of(self.token), self.bias, options[0], added, *options[1:], smoothing=self.smoothing
            )
        return y.view(shape)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def _checked(self, state: Any) -> dict[str, Any]:
        return checked_state(state)

    def _pack(self, state: dict[str, Any], device: torch.device) -> Weight:
        return pack(state, device)

    def _describe(self, packed: Weight) -> str:
        return f"{packed.shape} and {'gated' if packed.gated else 'not gated'}"

    def _adopt(self, state: dict[str, Any], packed: Weight) -> None:
        super()._adopt(state, packed)
        self._gated = packed.gated
        self.in_features = packed.shape[1]
        self.out_features = packed.shape[0] // (2 if packed.gated else 1)
        # No buffer, which .half() would round.
        self.smoothing = None if state["smoothing"] is None else state["smoothing"].to(self.token.device)
