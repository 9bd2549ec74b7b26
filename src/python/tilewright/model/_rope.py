"""The tables of the rotary embedding."""

import dataclasses
import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._settings import ANY_VALUE, Harmless, Settings

_Vector = NDArray[np.float64]
_ROTARY_KEY = re.compile(r"(?<![a-z])m?rope|rotary", re.IGNORECASE)
_HARMLESS: Harmless = {
    "finetuned": ANY_VALUE,
    "mscale_all_dim": (0,),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
    "use_mrope": (False,),
    **dict.fromkeys(("attn_factor", "extrapolation_factor", "factor", "mscale"), (1,)),
    **dict.fromkeys(("partial_rotary_factor", "rope_ratio", "rotary_pct"), (1,)),
}


class _Unscaled(NamedTuple):
    frequencies: _Vector
    positions: int
    theta: float
    trained: int  # The positions before any scaling.


@dataclasses.dataclass(frozen=True, eq=False)
class Rope:
    frequencies: _Vector
    positions: int  # That the model was made for.
    gain: float = 1.0

    def tables(self, positions: int) -> list[NDArray[np.float32]]:
        """Cosines and sines."""
        angles = np.outer(np.arange(positions), self.frequencies)
        return [(self.gain * table(angles)).astype(np.float32) for table in (np.cos, np.sin)]


def read_rope(config: Settings, head_size: int, default_positions: int, default_theta: float) -> Rope:
    rope = _gathered(config)
    theta = rope.positive("rope_theta", default=default_theta)
    if theta <= 1:
        raise Error(f"{rope.describe('rope_theta')}; expected more than 1")
    length_key = "max_position_embeddings" if config.has("max_position_embeddings") else "max_sequence_length"
    positions = config.integer(length_key, default=default_positions)
    plain = np.exp(-math.log(theta) * np.arange(0, head_size, 2) / head_size)

    scaled = rope.values.get("factor") not in (None, 1)
    kind = rope.choice("rope_type", "type", among=_KINDS, default=None if scaled else "default")
    key = "original_max_position_embeddings"
    trained = config.integer(key, default=rope.integer(key, default=positions))
    result = _KINDS[kind](rope, _Unscaled(plain, positions, theta, trained))
    rope.account(_HARMLESS)
    return result


def _gathered(config: Settings) -> Settings:
    """Both sections, and the keys about rotation that stand outside them."""
    scaling, parameters = config.section("rope_scaling"), config.section("rope_parameters")
    # Model cards say to add a rope_scaling by hand, and it then takes the place of "no scaling".
    if scaling and parameters.choice("rope_type", "type", among=_KINDS, default="default") == "default":
        parameters = parameters.only(lambda key: key not in ("rope_type", "type"))
    loose = config.only(lambda key: _ROTARY_KEY.search(key) and key not in ("rope_scaling", "rope_parameters"))
    return Settings.joined([scaling, parameters, loose], config.place)


def _default(_: Settings, model: _Unscaled) -> Rope:
    return Rope(model.frequencies, model.positions)


def _linear(rope: Settings, model: _Unscaled) -> Rope:
    return Rope(model.frequencies / rope.positive("factor"), model.positions)


def _llama3(rope: Settings, model: _Unscaled) -> Rope:
    shares = _llama3_shares(rope, model.frequencies * model.trained / math.tau)
    return Rope(_slowed(model.frequencies, rope.positive("factor"), shares), model.positions)


def _yarn(rope: Settings, model: _Unscaled) -> Rope:
    factor = rope.positive("factor", default=model.positions / model.trained)
    shares = _yarn_shares(rope, 2 * len(model.frequencies), model.theta, model.trained)
    positions = max(model.positions, int(model.trained * factor))
    return Rope(_slowed(model.frequencies, factor, shares), positions, _yarn_gain(rope, factor))


_KINDS = {"default": _default, "linear": _linear, "llama3": _llama3, "yarn": _yarn}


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
