"""RMS norms."""

from typing import NamedTuple

from ... import abi
from ..._tensor import Tensor
from .contents import Contents, Vector
from .runtime import Pass


class Norm:
    """It scales by `factor` x (`offset` + the tensor `name`). Without a name it has no weight."""

    def __init__(
        self, contents: Contents, name: str | None, size: int, epsilon: float, offset: float = 0, factor: float = 1
    ) -> None:
        self.epsilon = epsilon
        self._weight = name and Vector(contents, name, (size,), "weight", lambda weight: (weight + offset) * factor)

    def __call__(self, run: Pass, x: Tensor, y: Tensor, gate: Tensor | None = None) -> Tensor:
        """The SiLU of a `gate` scales the result."""
        self._add(run, abi.RmsNormAttrs(epsilon=self.epsilon), x=x, y=y, gate=gate)
        return y

    def add_to(self, run: Pass, x: Tensor, total: Tensor, scale: float = 1) -> None:
        """total = scale x (total + norm(x))"""
        attrs = abi.RmsNormAttrs(flags=abi.NORM_BEFORE_RESIDUAL, epsilon=self.epsilon, scale=scale)
        self._add(run, attrs, x=x, y=total, residual=total)

    def weight(self, run: Pass) -> Tensor | None:
        return run.loaded[self._weight].get("weight") if self._weight else None

    def _add(self, run: Pass, attrs: abi.RmsNormAttrs, **operands: Tensor | None) -> None:
        run.add("rms_norm", attrs, **operands, weight=self.weight(run))


class Unnormed(NamedTuple):
    """The input of one product, whose norm is still to be applied."""

    x: Tensor
    norm: Norm
