"""The experts implementation "tilewright". transformers' module stays, and a child of it holds the packed weights."""

from typing import Any

import torch
from torch import nn
from transformers import activations
from transformers.integrations import moe

from .._autograd import refuse_tangents
from .._experts import Experts
from .._source import Source
from .._weight import Weight
from ..model._matrix import ExpertMatrices
from ..torch._packed import autocast, is_traced, needs_gradient
from ..torch._state import VERSION, Keep, check_version, host_tensor, source_state
from ._files import shared_tensor
from ._grouped import grouped_product, whole_layer, whole_layer_operator
from ._layers import LoadedModule

NAME = "tilewright"
_STACKS, _BIASES = ("gate", "up", "down"), ("up_bias", "down_bias")
_MOST_ROUTES = 16  # Of a token, in the library's whole layer.
_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.SiLU: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    activations.ReLUSquaredActivation: "relu_squared",
    activations.SiLUActivation: "silu",
}


def is_experts(module: nn.Module) -> bool:
    """Whether it takes its implementation from transformers' registry."""
    return hasattr(module, "is_concatenated")


def parameter_names(owner: Any) -> tuple[str, str]:
    return "gate_up_proj" if owner.has_gate else "up_proj", "down_proj"


def _fused_activation(owner: Any) -> tuple[str | None, float | None]:
    """The library's name and limit for what the module applies between its products, if the library has that."""
    if type(owner).__name__ == "GptOssExperts" and owner.alpha == 1.702:
        return "clamped_swiglu", float(owner.limit)
    if getattr(owner, "has_post_expert_norm", False) or type(owner)._apply_gate is not moe._default_apply_gate:
        return None, None
    return _ACTIVATIONS.get(type(owner.act_fn)), None


def _state_of(stacks: dict[str, Any], others: dict[str, Any], keep: Keep) -> dict[str, Any]:
    sources = {name: stacks[name] and [source_state(source, keep) for source in stacks[name]] for name in _STACKS}
    biases = {name: host_tensor(others[name], name) for name in _BIASES}
    return {"version": VERSION, "fused": others["fused"], **sources, **biases}


def _sources_of(state: dict[str, Any]) -> dict[str, Any]:
    return {name: state[name] and [Source(**fields) for fields in state[name]] for name in _STACKS}


class PackedExperts(LoadedModule):
    """Its biases are constants, as its weights are. The gate's columns come first."""

    def __init__(self, matrices: ExpertMatrices, owner: nn.Module, device: torch.device, compute: str | None) -> None:
        super().__init__(device)
        self.compute = compute
        self.activation, self.limit = _fused_activation(owner)
        state = _state_of(vars(matrices), vars(matrices), shared_tensor)
        self._adopt(state, self._pack(state, self.token.device))

    def forward(self, owner: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        refuse_tangents(x=x, weights=weights)
        rows = autocast(x)
        if self.activation is None or ids.shape[-1] > _MOST_ROUTES or needs_gradient(x, weights):
            return self._in_steps(owner, rows, ids, weights).to(x.dtype)
        run = whole_layer_operator if is_traced(x) else whole_layer  # The operator costs host time.
        biases = self.up_bias, self.down_bias
        y: torch.Tensor = run(rows, self.token, ids, weights, *biases, self.activation, self.limit, self.compute)
        return y.to(x.dtype)

    def _in_steps(self, owner: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """With the module's own code between the two products, where autograd can follow it."""
        count, columns, hidden = self._up_shape
        experts, order = ids.flatten().sort(stable=True)
        offsets = (experts < torch.arange(count + 1, device=x.device)[:, None]).sum(1)
        inner = grouped_product(
            x[order // ids.shape[-1]], self.token, "up", columns, offsets, self.up_bias, self.compute
        )
        inner = owner._apply_gate(_in_order_of(owner, inner)) if owner.has_gate else owner.act_fn(inner)
        results = grouped_product(inner.to(x.dtype), self.token, "down", hidden, offsets, self.down_bias, self.compute)
        if getattr(owner, "has_post_expert_norm", False):
            results = owner._apply_post_expert_norm(results, experts)
        y: torch.Tensor = (results[order.argsort()].view(*ids.shape, hidden) * weights[..., None].float()).sum(-2)
        return y

    def dense(self, owner: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """The parameters of transformers' module."""
        if not owner.has_bias and (self.up_bias is not None or self.down_bias is not None):
            raise NotImplementedError(f"the checkpoint's experts have biases, which {type(owner).__name__} cannot hold")

        def transposed(sources: list[Source]) -> torch.Tensor:
            return torch.stack([torch.from_numpy(Weight(one, "cpu").dequantize()).to(dtype) for one in sources]).mT

        gate, up, down = _sources_of(self._state).values()
        first = (
            transposed(up) if gate is None else _in_order_of(owner, torch.cat([transposed(gate), transposed(up)], 2))
        )
        stacks = dict(zip(parameter_names(owner), (first, transposed(down)), strict=True))
        tensors = {name: stack if owner.is_transposed else stack.mT for name, stack in stacks.items()}
        if owner.has_bias:
            biases = self.up_bias if self.up_bias is None else _in_order_of(owner, self.up_bias), self.down_bias
            for (name, stack), bias in zip(stacks.items(), biases, strict=True):
                tensors[f"{name}_bias"] = torch.zeros_like(stack[:, 0]) if bias is None else bias
        return {name: tensor.to(self.token.device, dtype).contiguous() for name, tensor in tensors.items()}

    def extra_repr(self) -> str:
        return self._describe(self._packed)

    def _checked(self, state: Any) -> dict[str, Any]:
        check_version(state)
        return _state_of(_sources_of(state), state, host_tensor)

    def _pack(self, state: dict[str, Any], device: torch.device) -> Experts:
        return Experts(**_sources_of(state), device=device, fused=state["fused"])

    def _describe(self, packed: Experts) -> str:
        return "{} experts of {} x {}".format(*packed.up.shape)

    def _adopt(self, state: dict[str, Any], packed: Experts) -> None:
        super()._adopt(state, packed)
        self._up_shape = packed.up.shape
        # No buffers, which .half() would round.
        self.up_bias, self.down_bias = (None if state[n] is None else state[n].to(self.token.device) for n in _BIASES)


def _in_order_of(owner: Any, halves: torch.Tensor) -> torch.Tensor:
    """From the gate's columns and then the up projection's."""
    return halves if owner.is_concatenated else torch.stack(halves.chunk(2, -1), -1).flatten(-2)


def take_over(owner: Any) -> None:
    owner.config._experts_implementation = NAME
    owner.register_load_state_dict_pre_hook(_refuse_strays)


def _refuse_strays(owner: nn.Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    """PEFT only warns of the tensors that it has no place for, and would run an adapter without them."""
    for name in state if hasattr(owner, "packed") else ():
        if name.startswith(prefix) and "lora_" in name:
            raise NotImplementedError(
                f"{name} adapts experts, but those on Tilewright take no adapter; call model.dequantize() first"
            )


def _forward(self: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> Any:
    """The arguments have transformers' names. A quantizer may have left some layers' experts dense."""
    run = self.packed if hasattr(self, "packed") else moe.grouped_mm_experts_forward
    return run(self, hidden_states, top_k_index, top_k_weights)


moe.ExpertsInterface.register(NAME, _forward)
