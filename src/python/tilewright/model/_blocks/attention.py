"""Attention with grouped queries, over a paged cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ... import abi
from ..._tensor import Tensor
from .._device import columns, heads_of
from .._rope import Rope
from .contents import Bias, Contents, Loading, Parameter, Vector
from .norm import Norm, Unnormed
from .product import Product
from .runtime import Pass

MODULE = "self_attn"
Q, K, V, OUT = (f"{MODULE}.{name}_proj" for name in "qkvo")


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int


class Turn(NamedTuple):
    """What queries and keys go through before the cache: a norm each or none, and the rotary embedding."""

    rope: Rope
    norms: list[Norm]

    def attrs(self) -> abi.RotaryWriteAttrs:
        flags = abi.ROTARY_INTERLEAVED if self.rope.interleaved else 0
        return abi.RotaryWriteAttrs(flags=flags, norm_epsilon=self.norms[0].epsilon if self.norms else 0)

    def fields(self, run: Pass) -> dict[str, Tensor | None]:
        weights = zip(("query_norm_weight", "key_norm_weight"), (norm.weight(run) for norm in self.norms), strict=False)
        return {**run.angles(self.rope), **dict(weights)}


class Cache(Parameter):
    """A layer's keys and values. What it loads are the scales of an FP8 cache."""

    def __init__(self, contents: Contents, window: int, scale: float) -> None:
        super().__init__(contents)
        contents.cached.append(MODULE)
        self._window, self._scale = window, scale

    def load(self, loading: Loading) -> dict[str, Any]:
        if MODULE not in loading.tensors or not loading.mode.cache_dtype.startswith("float8"):
            return {}
        scales = map(loading.device.upload, loading.tensors[MODULE])
        return dict(zip(("key_scale", "value_scale"), scales, strict=True))

    def attend(
        self, run: Pass, q: Tensor, k: Tensor, v: Tensor | None, y: Tensor, turn: Turn | None = None, **sinks: Tensor
    ) -> None:
        """Writes the new tokens first, after any `turn`. Without `v`, the values are each key's first elements."""
        batch, scales, ring = run.indices, run.loaded[self], bool(self._window and run.mode.ring)
        slots, table = (batch.ring_slots, batch.ring_table) if ring else (batch.slots, batch.block_table)
        keys = run.pages((self, "keys"), *k.shape[1:], ring=ring)
        if v is None:
            written = {"key_cache": keys, "key_scale": scales.get("key_scale")}
            read = written | {"value_cache": columns(keys, 0, y.shape[2]), "value_scale": written["key_scale"]}
        else:
            values = run.pages((self, "values"), *v.shape[1:], ring=ring)
            written = read = {"key_cache": keys, "value_cache": values, **scales}
        if turn:
            run.add("rotary_write", turn.attrs(), query=q, key=k, value=v, slots=slots, **written, **turn.fields(run))
        else:
            run.add("kv_write", None, key=k, value=v, slots=slots, **written)
        flags = abi.ATTENTION_BATCH_INVARIANT if run.mode.batch_invariant else 0
        attrs = abi.AttentionAttrs(flags=flags, window=self._window, scale=self._scale)
        places = {"block_table": table, "seq_lens": batch.seq_lens, "query_starts": batch.query_starts}
        run.add("attention", attrs, query=q, y=y, **places, **read, **sinks)


class Attention:
    """From the projections of Q, K and V to that of the output.

    Args:
        window: 0 attends to all tokens.
        scale: Of the scores. 0 is 1 / sqrt(the head size).
        head_norm: Makes the norms of queries and keys, from a tensor's name and a size.
        value_norm: Normalises each head of values.
        fused: One matrix holds Q, K and V.
        keys_as_values: The values come from K's matrix.
        gated: Q's matrix gives each head a gate after its query, whose sigmoid scales the head's output.
        sinks: Each head's softmax has a learned score more.
        factor: Scales the output.
    """

    def __init__(
        self,
        contents: Contents,
        hidden: int,
        heads: Heads,
        rope: Rope,
        *,
        window: int = 0,
        scale: float = 0,
        bias: Bias | None = None,
        out_bias: Bias | None = None,
        head_norm: Callable[[str, int], Norm] | None = None,
        value_norm: Norm | None = None,
        fused: bool = False,
        keys_as_values: bool = False,
        gated: bool = False,
        sinks: bool = False,
        factor: float = 1,
    ) -> None:
        self._heads, self._value_norm, self._factor = heads, value_norm, factor
        self._keys_as_values, self._gated = keys_as_values, gated
        queries, keys = heads.queries * heads.size, heads.keys * heads.size
        rows = {Q: queries * (2 if gated else 1), K: keys} | ({} if keys_as_values else {V: keys})
        self._qkv = Product(contents, {f"{MODULE}.qkv_proj": sum(rows.values())} if fused else rows, hidden, bias)
        self._out = Product(contents, {OUT: hidden}, queries, out_bias)
        norms = [head_norm(f"{MODULE}.{name}_norm.weight", heads.size) for name in "qk"] if head_norm else []
        self._turn = Turn(rope, norms)
        self._sinks = Vector(contents, f"{MODULE}.sinks", (heads.queries,), "sinks") if sinks else None
        self._cache = Cache(contents, window, scale)

    def __call__(self, run: Pass, x: Tensor | Unnormed, y: Tensor, residual: Tensor | None) -> None:
        queries, keys, size = self._heads
        pitch = 2 * size if self._gated else size
        qkv = self._qkv(run, x, run.buffer("qkv", self._qkv.outputs))
        q, k = heads_of(qkv, 0, queries, size, pitch), heads_of(qkv, queries * pitch, keys, size)
        v = k if self._keys_as_values else heads_of(qkv, queries * pitch + keys * size, keys, size)
        if self._value_norm:
            v = self._value_norm(run, v, run.buffer("values", keys, size))
        attended = run.buffer("attended", queries * size)
        heads = heads_of(attended, 0, queries, size)
        self._cache.attend(run, q, k, v, heads, self._turn, **(run.loaded[self._sinks] if self._sinks else {}))
        if self._gated:
            run.gate(heads, heads_of(qkv, size, queries, size, pitch), heads)
        self._out(run, attended, y, residual, self._factor)
