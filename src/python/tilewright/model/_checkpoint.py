"""A model's files."""

import dataclasses
import functools
import os
from typing import Any

from .._library import Error
from ._config import FINAL_NORM, HEAD, Config, layer_prefix
from ._matrix import Matrix, Module, Stored
from ._origin import open_origin


class Checkpoint:
    """A model from a folder, a GGUF file or a Hugging Face name.

    Args:
        revision: A branch, a tag or a commit of a model on Hugging Face.
        trust_zeros: Takes a GPTQ model's zero points as they are, even if they look mislabelled or overwritten.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, revision: str | None = None, trust_zeros: bool = False
    ) -> None:
        self._origin = origin = open_origin(model, revision)
        self._files, self.folder = origin.files, origin.folder
        self.config = config = Config(origin.settings)
        self._store = store = origin.store(trust_zeros, config.note)
        self._ends = store.ends(config.vocabulary, config.hidden, config.tied)
        bias = {f"{HEAD}.bias": config.vocabulary} if store.has(f"{HEAD}.bias") else {}
        self._last = self._declared("", {}, {FINAL_NORM: config.hidden} | bias)
        self._layers = [self._declared(layer_prefix(i), config.matrices, config.norms) for i in range(config.layers)]
        store.expect_all_used(config.settings, config.layers)
        self.scheme, self.corrected = store.scheme, store.corrected

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return self._origin.tokenizer(self.config.family)

    def _embedding(self) -> Any:
        return self._ends[0].read()

    def _layer(self, index: int) -> Module:
        prefix, (matrices, vectors) = layer_prefix(index), self._layers[index]
        module = Module(prefix, _read(matrices), _read(vectors))
        for name, key in self.config.unbiased.items():
            bias = module.vectors.get(f"{name}.bias")
            # Quantizers add biases of their own, whatever the config says.
            if bias is not None and bias.any() and not matrices[name].quantized:
                there = self._store.describe(f"{prefix}{name}.bias")
                raise Error(f"{self.config.settings.describe(key)}, but there is {there}")
        return module

    def _head(self) -> Module:
        """The final norm and the head. A head that is just the embedding is left out."""
        module, (embedding, head) = Module("", {}, _read(self._last[1])), self._ends
        if head is None and f"{HEAD}.bias" not in module.vectors:
            return module
        return dataclasses.replace(module, matrices={HEAD: (head or embedding).read()})

    def _declared(
        self, prefix: str, matrices: dict[str, tuple[int, int]], norms: dict[str, int]
    ) -> tuple[dict[str, Stored[Matrix]], dict[str, Stored[Any]]]:
        store = self._store
        stored = {name: store.matrix(prefix + name, shape) for name, shape in matrices.items()}
        sizes = norms | {
            f"{name}.bias": shape[0]
            for name, shape in matrices.items()
            if name in self.config.biased or store.has(f"{prefix}{name}.bias")
        }
        if matrices:
            store.cache_scales(f"{prefix}self_attn")
        return stored, {name: store.tensor(prefix + name, (size,)) for name, size in sizes.items()}


def _read(stored: dict[str, Stored[Any]]) -> dict[str, Any]:
    return {name: tensor.read() for name, tensor in stored.items()}


def opened(model: Checkpoint | str | os.PathLike[str]) -> Checkpoint:
    return model if isinstance(model, Checkpoint) else Checkpoint(model)
