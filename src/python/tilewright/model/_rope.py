"""The tables of the rotary embedding."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._settings import Settings, unsupported

_Vector = NDArray[np.float64]


@dataclasses.dataclass(frozen=True, eq=False)
class Rope:
    frequencies: _Vector
    positions: int  # That the model was made for.
    gain: float = 1.0

    def tables(self, positions: int) -> list[NDArray[np.float32]]:
        """Cosines and sines."""
        angles = np.outer(np.arange(positions), self.frequencies)
        return [(self.gain * table(angles)).astype(np.float32) for table in (np.cos, np.sin)]


def read_rope(config: Settings, head_size: int, default_positions: int) -> Rope:
    rope = config.section("rope_scaling") or config.section("rope_parameters")
    config.refuse("rope_interleaved")
    rope.refuse("full_attention", "sliding_attention", "mrope_section")
    for place in (config, rope):
        if place.positive("partial_rotary_factor", default=1) != 1:
            raise unsupported(f"{place.describe('partial_rotary_factor')}; only 1 is supported")
    holders = (rope, config.section("rope_parameters"))
    holder = next((place for place in holders if place.has("rope_theta")), config)
    theta = holder.positive("rope_theta", default=10000)
    if theta <= 1:
        raise Error(f"{holder.describe('rope_theta')}; expected more than 1")
    positions = config.integer("max_position_embeddings", "max_sequence_length", default=default_positions)
    plain = np.exp(-math.log(theta) * np.arange(0, head_size, 2) / head_size)

    kinds = ("default", "linear", "llama3", "yarn")
    kind = rope.choice("rope_type", "type", among=kinds, default=None if rope.has("factor") else "default")
    if kind == "default":
        return Rope(plain, positions)
    if kind == "linear":
        return Rope(plain / rope.positive("factor"), positions)
    key = "original_max_position_embeddings"
    trained = (config if config.has(key) else rope).integer(key, default=positions)
    factor = rope.positive("factor", default=positions / trained if kind == "yarn" else None)
    if kind == "llama3":
        return Rope(_slowed(plain, factor, _llama3_shares(rope, plain * trained / math.tau)), positions)
    shares = _yarn_shares(rope, head_size, theta, trained)
    return Rope(_slowed(plain, factor, shares), max(positions, int(trained * factor)), _yarn_gain(rope, factor))


def _slowed(plain: _Vector, factor: float, shares: _Vector) -> _Vector:
    """A share of 0 keeps a frequency, and one of 1 divides it by the factor."""
    return plain + (plain / factor - plain) * np.clip(shares, 0, 1)


def _llama3_shares(rope: Settings, turns: _Vector) -> _Vector:
    low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if high < low:
        raise Error(f"{rope.describe('high_freq_factor')}; expected at least low_freq_factor")
    return (high - turns) / max(high - low, 1e-9)


def _yarn_shares(rope: Settings, head_size: int, theta: float, trained: int) -> _Vector:
    """They rise from the pair that turned beta_fast times within the trained length to that with beta_slow turns."""
    turns = rope.positive("beta_fast", default=32), rope.positive("beta_slow", default=1)
    first, last = (head_size / 2 * math.log(trained / (math.tau * count), theta) for count in turns)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_size - 1)
    return (np.arange(head_size // 2, dtype=np.float64) - first) / (last - first or 1e-3)


def _yarn_gain(rope: Settings, factor: float) -> float:
    growth = math.log(max(factor, 1)) / 10
    gain = 1 + growth
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        gain = (1 + growth * rope.positive("mscale")) / (1 + growth * rope.positive("mscale_all_dim"))
    return rope.positive("attention_factor", default=gain)
