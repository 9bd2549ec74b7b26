"""What comes before and after the layers: the embedding, the final norm and the head."""

from typing import Any

import numpy as np

from ... import abi
from ..._frameworks import numpy_dtype
from ..._tensor import Tensor
from .._device import rows
from .._tensors import EMBEDDING, HEAD
from .contents import Contents, Loading, Parameter
from .norm import Norm
from .product import linear_attrs, load_bias, load_matrices
from .runtime import Pass, alpha

FINAL_NORM = "model.norm.weight"


class Ends(Parameter):
    """A head that the checkpoint does not bring is the embedding, and shares its memory.

    With `rounded`, the embedding's scale is first rounded to the model's type. A `cap` bounds the logits by a tanh.
    """

    def __init__(
        self,
        contents: Contents,
        vocabulary: int,
        norm: Norm,
        *,
        embedding_scale: float = 1,
        rounded: bool = False,
        logit_scale: float = 1,
        cap: float = 0,
    ) -> None:
        super().__init__(contents)
        self.contents = contents
        self._vocabulary, self._norm = vocabulary, norm
        self._embedding_scale, self._rounded, self._logit_scale = embedding_scale, rounded, logit_scale
        self._cap = {"activation": abi.ACTIVATION_TANH_CAP, "cap": cap} if cap else {}

    def load(self, loading: Loading) -> dict[str, Any]:
        embedding = load_matrices(loading, [EMBEDDING])
        head = load_matrices(loading, [HEAD]) if HEAD in loading.tensors else embedding
        table = {"x": embedding.get("dense_weight"), "weight": embedding.get("weight")}
        return {"table": table, "head": head | load_bias(loading, {HEAD: self._vocabulary})}

    def embed(self, run: Pass) -> None:
        run.add("gather", None, indices=run.indices.tokens, y=run.hidden, **run.loaded[self].get("table", {}))
        if (scale := self._embedding_scale) != 1:
            scale = float(np.array(scale, numpy_dtype(run.mode.dtype))) if self._rounded else scale
            run.add("epilogue", None, x=run.hidden, y=run.hidden, alpha=alpha(scale))

    def predict(self, run: Pass, logits: Tensor) -> None:
        """With fewer rows than the pass has tokens, `logits` are for those that the indices pick."""
        hidden, count = run.hidden, logits.shape[0]
        if count < run.count:
            hidden = rows(run.buffer("result", hidden.shape[1], dtype="float32"), count)
            run.add("gather", None, x=run.hidden, indices=rows(run.indices.picked, count), y=hidden)
        normed, head = self._norm(run, hidden, rows(run.normed, count)), run.loaded[self].get("head", {})
        run.add(
            "linear",
            linear_attrs(run, abi.COMPUTE_DEFAULT, **self._cap),
            x=normed,
            y=logits,
            alpha=alpha(self._logit_scale),
            **head,
        )
