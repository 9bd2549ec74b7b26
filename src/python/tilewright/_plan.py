"""An operation made ready for one device, and run on raw addresses."""

import ctypes
from collections.abc import Mapping
from typing import Any

from . import abi
from ._arguments import choice, instance, integer
from ._context import Context
from ._library import Closable, Handle, function, info
from ._tensor import Tensor

Operands = Mapping[str, Tensor | Handle | None]

_OPERATIONS: dict[str, tuple[type[abi.Sized], type[abi.Sized]]] = {
    "linear": (abi.LinearAttrs, abi.LinearTensors),
    "linear_backward": (abi.LinearBackwardAttrs, abi.LinearBackwardTensors),
    "quantize_rows": (abi.QuantizeRowsAttrs, abi.QuantizeRowsTensors),
    "epilogue": (abi.EpilogueAttrs, abi.EpilogueTensors),
    "epilogue_backward": (abi.EpilogueAttrs, abi.EpilogueBackwardTensors),
    "copy": (abi.CopyAttrs, abi.CopyTensors),
    "kv_write": (abi.KvWriteAttrs, abi.KvWriteTensors),
    "kv_copy": (abi.KvCopyAttrs, abi.KvCopyTensors),
    "attention": (abi.AttentionAttrs, abi.AttentionTensors),
    "gather": (abi.GatherAttrs, abi.GatherTensors),
    "rms_norm": (abi.RmsNormAttrs, abi.RmsNormTensors),
    "rotary": (abi.RotaryAttrs, abi.RotaryTensors),
    "rotary_write": (abi.RotaryWriteAttrs, abi.RotaryWriteTensors),
    "argmax": (abi.ArgmaxAttrs, abi.ArgmaxTensors),
    "gate": (abi.GateAttrs, abi.GateTensors),
    "sample": (abi.SampleAttrs, abi.SampleTensors),
    "causal_conv": (abi.CausalConvAttrs, abi.CausalConvTensors),
    "delta_rule": (abi.DeltaRuleAttrs, abi.DeltaRuleTensors),
    "route": (abi.RouteAttrs, abi.RouteTensors),
    "moe": (abi.ExpertAttrs, abi.MoeTensors),
    "grouped_linear": (abi.ExpertAttrs, abi.GroupedLinearTensors),
}
# The fields that are no tensors.
_OBJECTS = {"weight": "Weight", "next_weight": "Weight", "ortho": "Ortho"} | dict.fromkeys(
    ("up", "down", "stack"), "Stack"
)


def addresses(operands: Operands) -> dict[str, int | None]:
    """For a struct's fields. They are valid while the operands live."""
    return {
        name: operand.pointer if isinstance(operand, Tensor) else operand.value
        for name, operand in operands.items()
        if operand is not None
    }


class Plan(Closable):
    """`tw_<operation>_plan`, for threads and streams to share.

    The keywords, here and in `run`, are the fields of the operation's tensors struct: a Tensor, Weight, Ortho or
    Stack each. A Weight brings its own Ortho stream to `linear` and `linear_backward`, unless `ortho` is given.
    """

    def __init__(self, context: Context, operation: str, attrs: abi.Sized | None = None, **tensors: Any) -> None:
        attrs_type, self._struct = choice(operation, "operation", _OPERATIONS)
        self.operation = operation
        self._run = function(f"tw_{operation}_run")
        operands = self._checked(tensors)
        self._handle = Handle.create(
            f"tw_{operation}_plan",
            "plan",
            instance(context, "context", Context)._open("context"),
            None if attrs is None else ctypes.byref(instance(attrs, "attrs", attrs_type)),
            ctypes.byref(self._struct(**addresses(operands))),
        )
        details = info("tw_plan_get_info", abi.PlanInfo, self._handle)
        self.max_m: int = details.max_m
        self.max_batches: int = details.max_batches
        self.workspace_size: int = details.workspace_size

    def kernel(self, m: int, rank: int = 0) -> abi.KernelInfo:
        """The kernel that `m` rows use, or the next best ones."""
        numbers = ctypes.c_int64(integer(m, "m")), ctypes.c_int64(integer(rank, "rank"))
        return info("tw_plan_get_kernel", abi.KernelInfo, self._open("plan"), *numbers)

    def run(
        self, *, stream: int = 0, workspace: int = 0, workspace_size: int = 0, overlap: bool = False, **tensors: Any
    ) -> None:
        """Enqueues it. `stream` and `workspace` are addresses."""
        for name, number in (("stream", stream), ("workspace", workspace), ("workspace_size", workspace_size)):
            integer(number, name, 0, 2**64 - 1)
        self._enqueue(self._checked(tensors), int(stream), int(workspace), int(workspace_size), overlap)

    def _enqueue(self, operands: Operands, stream: int, workspace: int, workspace_size: int, overlap: bool) -> None:
        flags = abi.LAUNCH_OVERLAP if overlap else 0
        launch = abi.Launch(flags=flags, stream=stream, workspace=workspace, workspace_size=workspace_size)
        self._run(self._open("plan"), ctypes.byref(self._struct(**addresses(operands))), ctypes.byref(launch))

    def _checked(self, tensors: Mapping[str, Any]) -> Operands:
        known = [field[0] for field in self._struct._fields_[2:]]
        objects = {} if self.operation in ("rms_norm", "causal_conv") else _OBJECTS  # Their weight is a tensor.
        operands: dict[str, Tensor | Handle] = {}
        if self.operation in ("linear", "linear_backward") and "ortho" not in tensors:
            tensors = {**tensors, "ortho": getattr(tensors.get("weight"), "ortho", None)}
        for name, value in tensors.items():
            if name not in known:
                raise TypeError(f"{self.operation} has no tensor {name!r}; it has {', '.join(known)}")
            if name in objects and isinstance(value, (Closable, Handle)):
                operands[name] = value if isinstance(value, Handle) else value._open(name)
            elif name in objects and value is not None:
                raise TypeError(f"{name} is a {type(value).__name__}; expected a {objects[name]}")
            elif value is not None:
                operands[name] = instance(value, name, Tensor)
        return operands
