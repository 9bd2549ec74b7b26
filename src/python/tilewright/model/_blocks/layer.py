"""A decoder layer: blocks that read the residual stream and add to it."""

import dataclasses
from collections.abc import Callable, Sequence

from ..._tensor import Tensor
from .attention import Attention
from .contents import Contents, Scalar
from .mlp import Mlp
from .norm import Norm, Unnormed
from .runtime import Pass

# (run, x, y, residual) adds the steps of y = block(x) + residual. y is FP32, and may be the residual.
Block = Callable[[Pass, Tensor, Tensor, Tensor | None], object]


def _feed(run: Pass, norm: Norm, block: Block, y: Tensor, residual: Tensor | None) -> None:
    """y = block(norm(hidden)) + residual. Where one product alone reads the norm, that product may take it in."""
    if isinstance(block, (Attention, Mlp)):
        block(run, Unnormed(run.hidden, norm), y, residual)
    else:
        block(run, norm(run, run.hidden, run.normed), y, residual)


@dataclasses.dataclass(frozen=True)
class Sublayer:
    """hidden += block(norm(hidden))"""

    norm: Norm
    block: Block

    def __call__(self, run: Pass) -> None:
        _feed(run, self.norm, self.block, run.hidden, run.hidden)


@dataclasses.dataclass(frozen=True)
class Sandwiched:
    """hidden = scale x (hidden + after(block(before(hidden))))"""

    before: Norm
    block: Block
    after: Norm
    scale: Scalar | None = None

    def __call__(self, run: Pass) -> None:
        result = run.buffer("result", run.hidden.shape[1], dtype="float32")
        _feed(run, self.before, self.block, result, None)
        self.after.add_to(run, result, run.hidden, run.loaded[self.scale].get("value", 1) if self.scale else 1)


@dataclasses.dataclass(frozen=True)
class Layer:
    contents: Contents
    parts: Sequence[Callable[[Pass], None]]

    def __call__(self, run: Pass) -> None:
        for part in self.parts:
            part(run)
