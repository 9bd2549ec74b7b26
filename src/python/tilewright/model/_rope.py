"""The tables of the rotary embedding."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._settings import ANY_VALUE, Harmless, Settings

_Vector = NDArray[np.float64]
_ROTARY_KEY = re.compile(r"(?<![a-z])m?rope|rotary", re.IGNORECASE)
_SLIDING, _LOCAL_THETA, _SHARE = "sliding_attention", "rope_local_base_freq", "partial_rotary_factor"
_HARMLESS: Harmless = {
    "finetuned": ANY_VALUE,
    "mscale_all_dim": (0,),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
    "use_mrope": (False,),
    **dict.fromkeys(("attn_factor", "extrapolation_factor", "factor", "mscale"), (1,)),
    **dict.fromkeys((_SHARE, "rope_ratio", "rotary_pct"), (1,)),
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
    sharpening: float = 1.0  # What latent attention multiplies its scores by.
    interleaved: bool = False
    switch: int = 0  # LongRoPE gives a sequence of more tokens than this the `far` frequencies, from its start.
    far: _Vector | None = None

    def shape(self, max_tokens: int) -> tuple[int, int]:
        return max_tokens + (self.switch if max_tokens > self.switch else 0), len(self.frequencies)

    def table(self, name: str, max_tokens: int) -> NDArray[np.float32]:
        """The "cosines" or the "sines". Those of the far frequencies start at the row `switch`."""
        angles = np.outer(np.arange(max_tokens), self.frequencies)
        if self.far is not None and max_tokens > self.switch:
            angles = np.concatenate([angles[: self.switch], np.outer(np.arange(max_tokens), self.far)])
        return np.asarray(self.gain * {"cosines": np.cos, "sines": np.sin}[name](angles), np.float32)


def read_rope(
    config: Settings,
    size: int,
    positions: int,
    theta: float,
    *,
    share: float | None = None,
    trained: int | None = None,
    absent: Mapping[str, Any] | None = None,
    kind: str | None = None,
    interleaved: bool = False,
    idle: Harmless | None = None,
) -> Rope:
    """For heads of `size`. The next arguments are the family's defaults.

    Args:
        share: Of a head that is rotated, if the family allows less than all.
        trained: The positions before any scaling.
        absent: The parameters of a config that has none.
        kind: That of the layers, if each kind has its own parameters.
        idle: Further keys that need not be applied.
    """
    rope = _gathered(config, kind, absent or {})
    theta_keys = ("rope_theta", _LOCAL_THETA) if kind == _SLIDING else ("rope_theta",)
    if (theta := rope.positive(*theta_keys, default=theta)) <= 1:
        raise Error(f"{rope.describe(*theta_keys)}; expected more than 1")
    length_key = "max_position_embeddings" if config.has("max_position_embeddings") else "max_sequence_length"
    positions = config.integer(length_key, default=positions)
    if share is not None:
        whole, size = size, int(size * rope.positive(_SHARE, default=share))
        if size not in range(2, whole + 1, 2):
            raise Error(f"{rope.describe(_SHARE)}; expected an even part of the {whole} elements of a head")
    plain = np.exp(-math.log(theta) * np.arange(0, size, 2) / size)

    scaled = rope.values.get("factor") not in (None, 1)
    # All kinds of layers share a sequence's rows of their tables, so none of them can switch to others.
    among = [name for name, read in _KINDS.items() if kind is None or read is not _longrope]
    scaling = rope.choice("rope_type", "type", among=among, default=None if scaled else "default")
    key = "original_max_position_embeddings"
    inner = rope.integer(key, default=positions)
    trained = config.integer(key, default=trained or inner)
    result = _KINDS[scaling](rope, _Unscaled(plain, positions, theta, trained))
    rope.account({**_HARMLESS, **(idle or {})})
    return dataclasses.replace(result, interleaved=interleaved)


def _gathered(config: Settings, kind: str | None, absent: Mapping[str, Any]) -> Settings:
    """Both sections, and the keys about rotation that stand outside them."""
    scaling, parameters = config.section("rope_scaling"), config.section("rope_parameters")
    loose = config.only(lambda key: _ROTARY_KEY.search(key) and key not in ("rope_scaling", "rope_parameters"))
    if kind is not None:
        parameters.account(dict.fromkeys(("full_attention", _SLIDING), ANY_VALUE))
        parameters = parameters.section(kind)
        # The older keys are about the full layers, but for one.
        loose = loose.only(lambda key: (key == _LOCAL_THETA) == (kind == _SLIDING))
        scaling = scaling.only(lambda _: kind != _SLIDING)
    if not scaling and not parameters:
        parameters = Settings(dict(absent), parameters.place)
    # Model cards say to add a rope_scaling by hand, and it then takes the place of "no scaling".
    if scaling and parameters.choice("rope_type", "type", among=_KINDS, default="default") == "default":
        parameters = parameters.only(lambda key: key not in ("rope_type", "type"))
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
    return Rope(_slowed(model.frequencies, factor, shares), positions, *_yarn_gains(rope, factor))


def _proportional(rope: Settings, model: _Unscaled) -> Rope:
    """The pairs are those of the whole head, and the slow ones stand still."""
    frequencies = model.frequencies / rope.positive("factor", default=1)
    if (share := rope.positive(_SHARE, default=1)) > 1:
        raise Error(f"{rope.describe(_SHARE)}; expected at most 1")
    frequencies[int(share * len(frequencies)) :] = 0
    return Rope(frequencies, model.positions)


def _longrope(rope: Settings, model: _Unscaled) -> Rope:
    near, far = (
        model.frequencies / _factors(rope, f"{name}_factor", len(model.frequencies)) for name in ("short", "long")
    )
    factor = rope.positive("factor", default=model.positions / model.trained)
    growth = math.log(max(factor, 1)) / math.log(max(model.trained, 2))
    gain = rope.positive("attention_factor", default=math.sqrt(1 + growth))
    if np.array_equal(near, far):
        return Rope(near, model.positions, gain)
    return Rope(near, model.positions, gain, switch=model.trained, far=far)


_KINDS = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "proportional": _proportional,
}


def _factors(rope: Settings, key: str, count: int) -> _Vector:
    factors = rope.positives(key)
    if len(factors) != count:
        raise Error(f"{rope.describe(key)}; expected {count} factors, one for each rotated pair")
    return np.array(factors)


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


def _yarn_gains(rope: Settings, factor: float) -> tuple[float, float]:
    """Rope's gain and sharpening."""
    growth = math.log(max(factor, 1)) / 10
    gain, whole = 1 + growth, 1.0
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        whole = 1 + growth * rope.positive("mscale_all_dim")
        gain = (1 + growth * rope.positive("mscale")) / whole
    return rope.positive("attention_factor", default=gain), whole**2
