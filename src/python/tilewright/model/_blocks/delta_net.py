"""The gated delta net, which keeps a state of one size for each sequence in place of a cache."""

from typing import NamedTuple

from ... import abi
from ..._tensor import Tensor
from .._device import columns, heads_of
from .contents import Contents, Vector
from .norm import Norm
from .product import Product
from .runtime import Pass

_MODULE = "linear_attn"


class DeltaHeads(NamedTuple):
    keys: int
    key_size: int
    values: int
    value_size: int


class DeltaNet:
    def __init__(self, contents: Contents, hidden: int, heads: DeltaHeads, taps: int, epsilon: float) -> None:
        self._heads, self._taps = heads, taps
        values = heads.values * heads.value_size
        self._channels = channels = 2 * heads.keys * heads.key_size + values
        self._in = Product(contents, {f"{_MODULE}.in_proj_qkv": channels, f"{_MODULE}.in_proj_z": values}, hidden)
        # Apart, since quantizers leave these few rows dense and the decay is sensitive to rounding.
        self._rates = Product(contents, {f"{_MODULE}.in_proj_{n}": heads.values for n in "ab"}, hidden, precise=True)
        self._filter = Vector(contents, f"{_MODULE}.conv1d.weight", (channels, 1, taps), "weight", lambda w: w[:, 0])
        self._a_log = Vector(contents, f"{_MODULE}.A_log", (heads.values,), "a_log")
        self._dt_bias = Vector(contents, f"{_MODULE}.dt_bias", (heads.values,), "dt_bias")
        self._norm = Norm(contents, f"{_MODULE}.norm.weight", heads.value_size, epsilon)
        self._out = Product(contents, {f"{_MODULE}.out_proj": hidden}, values)

    def __call__(self, run: Pass, x: Tensor, y: Tensor, residual: Tensor | None) -> None:
        (keys, key_size, values, value_size), channels, batch = self._heads, self._channels, run.indices
        sequences = {"slots": batch.states, "query_starts": batch.query_starts, "seq_lens": batch.seq_lens}
        projected = self._in(run, x, run.buffer("qkv", self._in.outputs))
        rates = self._rates(run, x, run.buffer("rates", 2 * values, dtype="float32"))
        mixed, attended = run.buffer("convolved", channels), run.buffer("attended", values * value_size)
        run.add(
            "causal_conv",
            abi.CausalConvAttrs(activation=abi.ACTIVATION_SILU),
            x=columns(projected, 0, channels),
            states=run.states((self, "inputs"), self._taps - 1, channels, dtype=run.mode.dtype),
            y=mixed,
            **sequences,
            **run.loaded[self._filter],
        )
        # FP32, since the rule's results are small before the norm, and FP16 would lose their low bits.
        results = run.buffer("recalled", values, value_size, dtype="float32")
        flags = abi.DELTA_RULE_BATCH_INVARIANT if run.mode.batch_invariant else 0
        run.add(
            "delta_rule",
            abi.DeltaRuleAttrs(flags=flags, max_m=run.mode.rows),
            query=heads_of(mixed, 0, keys, key_size),
            key=heads_of(mixed, keys * key_size, keys, key_size),
            value=heads_of(mixed, 2 * keys * key_size, values, value_size),
            a=columns(rates, 0, values),
            b=columns(rates, values, values),
            states=run.states((self, "states"), values, key_size, value_size, dtype="float32"),
            y=results,
            **sequences,
            **run.loaded[self._a_log],
            **run.loaded[self._dt_bias],
        )
        gate = heads_of(projected, channels, values, value_size)
        self._norm(run, results, heads_of(attended, 0, values, value_size), gate)
        self._out(run, attended, y, residual)
