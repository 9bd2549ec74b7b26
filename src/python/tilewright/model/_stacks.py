"""The ways in which checkpoints store a layer's experts."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from .._source import Source
from ._matrix import ExpertMatrices
from ._tensors import FLOATS, Parts, Tensors


class Projection(NamedTuple):
    experts: list[Parts]
    shape: tuple[int, int]


class Layout(NamedTuple):
    """`up` is the gates and the up projections, or one projection that holds both in the way that `fused` says."""

    up: list[Projection]
    down: Projection
    fused: str | None = None


def find_layout(
    tensors: Tensors, modules: set[str], block: str, shape: tuple[int, int, int], interleaved: bool
) -> Layout:
    """`modules` are the tensors' names without their last parts. `shape` is (E, I, H)."""
    count, inner, hidden = shape

    def one_by_one(name: str, n: int, k: int) -> Projection:
        return Projection([Parts(tensors, f"{block}.experts.{index}.{name}") for index in range(count)], (n, k))

    def stacked(name: str, n: int, k: int) -> Projection:
        parts = Parts(tensors, f"{block}.{name}", name.startswith("experts."), (count,))
        return Projection([dataclasses.replace(parts, index=index) for index in range(count)], (n, k))

    for gate, up, down in (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")):
        if f"{block}.experts.0.{gate}" in modules:
            return Layout([one_by_one(name, inner, hidden) for name in (gate, up)], one_by_one(down, hidden, inner))
    if f"{block}.input_linear" in modules:  # Granite.
        return Layout([stacked("input_linear", 2 * inner, hidden)], stacked("output_linear", hidden, inner), "halves")
    downs = stacked("experts.down_proj", hidden, inner)
    if any(f"{block}.experts.{name}_proj" in tensors for name in ("gate", "up")):  # GGUF.
        return Layout([stacked(f"experts.{name}_proj", inner, hidden) for name in ("gate", "up")], downs)
    if f"{block}.experts" in modules:
        fused = "interleaved" if interleaved else "halves"
        return Layout([stacked("experts.gate_up_proj", 2 * inner, hidden)], downs, fused)
    raise Error(
        f"the experts of {block} are missing from {tensors.place}: it has neither experts.0.gate_proj, experts.0.w1 "
        f"nor experts.gate_up_proj{tensors.note}"
    )


def read_layout(layout: Layout, source: Callable[[Parts, tuple[int, int]], Source], origin: str) -> ExpertMatrices:
    *gate, up, down = ([source(parts, shape) for parts in experts] for experts, shape in (*layout.up, layout.down))
    up_bias = np.concatenate([_biases(projection) for projection in layout.up], axis=1)
    if layout.fused == "interleaved":
        up_bias = np.concatenate([up_bias[:, 0::2], up_bias[:, 1::2]], axis=1)
    biases = up_bias, _biases(layout.down)
    if not all(np.isfinite(bias).all() for bias in biases):
        raise Error(f"{origin} have biases that are not finite")
    first, second = (bias if bias.any() else None for bias in biases)
    return ExpertMatrices(gate[0] if gate else None, up, down, layout.fused, first, second, origin)


def _biases(projection: Projection) -> NDArray[np.float32]:
    n = projection.shape[0]
    rows = [parts.read("bias", FLOATS, (n,)) if "bias" in parts else np.zeros(n) for parts in projection.experts]
    return np.stack([row.astype(np.float32) for row in rows])
