"""DeepSeek's latent attention (MLA).

The cache holds one small latent a token. The matrix that would expand it into keys is applied to the queries instead,
and the one for values to attention's output.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import abi
from ..._tensor import Tensor
from ..._weight import Weight
from .._device import columns, heads_first, heads_of
from .._matrix import Packed
from .._rope import Rope
from .attention import MODULE, OUT, Cache, Q
from .contents import Bias, Contents, Loading, Parameter, converted
from .norm import Norm
from .product import Product, linear_attrs
from .runtime import Pass

_EXPANSION = f"{MODULE}.kv_b_proj"
_EPSILON = 1e-6  # Of the two inner norms, whatever the config says about the others.


class Ranks(NamedTuple):
    heads: int
    query: int  # 0 if the queries come from one matrix.
    latent: int
    plain: int  # The elements of a head's key that are not rotated.
    rotated: int
    value: int


class _Expansion(Parameter):
    """As two batches of dense matrices, with one for each head."""

    def __init__(self, contents: Contents, ranks: Ranks) -> None:
        super().__init__(contents)
        contents.add_matrix(_EXPANSION, (ranks.heads * (ranks.plain + ranks.value), ranks.latent), Bias())
        self._ranks = ranks

    def load(self, loading: Loading) -> dict[str, Any]:
        ranks, upload, matrix = self._ranks, loading.device.upload, loading.tensors[_EXPANSION]
        if isinstance(matrix, Packed):
            matrix = Weight(matrix.base, "cpu", ortho=matrix.ortho).dequantize(ortho_alpha=loading.mode.ortho_alpha)
        heads = converted(matrix, loading.mode.dtype, loading.prefix + _EXPANSION)
        keys, values = np.split(heads.reshape(ranks.heads, -1, ranks.latent), [ranks.plain], 1)
        loaded = {"keys": upload(keys.transpose(0, 2, 1)), "values": upload(values)}
        if f"{_EXPANSION}.bias" in loading.tensors:
            # The keys' part adds the same to all scores of a query, which the softmax cancels.
            loaded["bias"] = upload(loading.floats(f"{_EXPANSION}.bias").reshape(ranks.heads, -1)[:, ranks.plain :])
        return loaded

    def __call__(self, run: Pass, part: str, x: Tensor, y: Tensor) -> None:
        loaded = run.loaded[self]
        weights = {"dense_weight": loaded.get(part), "bias": loaded.get("bias") if part == "values" else None}
        run.add("linear", linear_attrs(run), x=heads_first(x), y=heads_first(y), **weights)


class LatentAttention:
    def __init__(self, contents: Contents, hidden: int, ranks: Ranks, rope: Rope, bias: Bias) -> None:
        self._ranks, self._rope = ranks, rope
        queries = ranks.heads * (ranks.plain + ranks.rotated)
        first = {f"{MODULE}.q_a_proj": ranks.query} if ranks.query else {Q: queries}
        self._in = Product(
            contents, {f"{MODULE}.kv_a_proj_with_mqa": ranks.latent + ranks.rotated} | first, hidden, bias
        )
        self._latent_norm = Norm(contents, f"{MODULE}.kv_a_layernorm.weight", ranks.latent, _EPSILON)
        if ranks.query:
            self._query_norm = Norm(contents, f"{MODULE}.q_a_layernorm.weight", ranks.query, _EPSILON)
            self._queries = Product(contents, {f"{MODULE}.q_b_proj": queries}, ranks.query)
        else:
            contents.biases[Q] = Bias()  # The config's word on biases does not cover it.
        self._expansion = _Expansion(contents, ranks)
        self._out = Product(contents, {OUT: hidden}, ranks.heads * ranks.value, bias)
        self._cache = Cache(contents, 0, rope.sharpening * (ranks.plain + ranks.rotated) ** -0.5)

    def __call__(self, run: Pass, x: Tensor, y: Tensor, residual: Tensor | None) -> None:
        heads, rank, latent, plain, rotated, value = self._ranks
        width = latent + rotated
        first = self._in(run, x, run.buffer("qkv", self._in.outputs))
        k, q = heads_of(first, 0, 1, width), columns(first, width, self._in.outputs - width)
        if rank:
            normed = self._query_norm(run, q, run.buffer("query latent", rank))
            q = self._queries(run, normed, run.buffer("queries", self._queries.outputs))
        q = heads_of(q, 0, heads, plain + rotated)
        self._latent_norm(run, columns(k, 0, latent), columns(k, 0, latent))
        attrs = abi.RotaryAttrs(flags=abi.ROTARY_INTERLEAVED if self._rope.interleaved else 0)
        run.add(
            "rotary", attrs, query=columns(q, plain, rotated), key=columns(k, latent, rotated), **run.angles(self._rope)
        )

        absorbed, mixed = run.buffer("absorbed", heads, width), run.buffer("mixed", heads, latent)
        self._expansion(run, "keys", columns(q, 0, plain), columns(absorbed, 0, latent))
        run.add("copy", None, x=columns(q, plain, rotated), y=columns(absorbed, latent, rotated))
        self._cache.attend(run, absorbed, k, None, mixed)
        attended = run.buffer("attended", heads * value)
        self._expansion(run, "values", mixed, heads_of(attended, 0, heads, value))
        self._out(run, attended, y, residual)
