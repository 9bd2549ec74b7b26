"""A model's files, held against what its family expects of them."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from .._library import Error
from ._blocks import Contents
from ._config import Config
from ._device import element_bytes
from ._families import read_config
from ._matrix import Module, Packed, Stored
from ._origin import Origin, open_origin
from ._random import Described, RandomStore
from ._store import Store
from ._tensors import EMBEDDING, HEAD


class Checkpoint:
    """A model from a folder, a GGUF file or a Hugging Face name.

    Args:
        revision: A branch, a tag or a commit of a model on Hugging Face.
        trust_zeros: Takes a GPTQ model's zero points as they are, even if they look mislabelled or overwritten.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, revision: str | None = None, trust_zeros: bool = False
    ) -> None:
        origin = open_origin(model, revision)
        config = read_config(origin.settings)  # First, so that a refused model costs no long download.
        store = origin.store(trust_zeros, config.note)
        self._declare(origin, config, store)
        for pattern in config.idle_tensors(store.has):
            store.ignore(pattern)
        store.expect_all_used(config.settings, config.layers)

    @classmethod
    def random(
        cls, config: str | os.PathLike[str] | dict[str, Any], weights: str = "int4", *, revision: str | None = None
    ) -> "Checkpoint":
        """Random weights of a model's shapes, to time it without its files. They are the same each time.

        Args:
            config: A config.json, its contents, or a folder or a Hugging Face name that has one. Or one of
                "llama3_8b", "qwen3_30b", "qwen3_5_35b" and "gpt_oss_20b".
            weights: "int4" or "int4-act-order" for the layers' matrices, in groups of 128; "mxfp4" for the experts
                alone; or "dense". The embedding, the head and the routers are always dense.
        """
        checkpoint, origin = cls.__new__(cls), Described(config, revision)
        shapes = read_config(origin.settings)
        checkpoint._declare(origin, shapes, RandomStore(shapes, weights))
        return checkpoint

    def _declare(self, origin: Origin | Described, config: Config, store: Store | RandomStore) -> None:
        self._origin, self.folder, self.config, self._store = origin, origin.folder, config, store
        self._stored = {config.ends.contents: self._declared_ends() | self._declared(config.ends.contents)}
        self._stored |= {layer.contents: self._declared(layer.contents) for layer in config.stack}
        self._scales = {
            layer.contents: {name: store.cache_scales(layer.contents.prefix + name) for name in layer.contents.cached}
            for layer in config.stack
        }
        self.scheme, self.corrected = store.scheme, store.corrected
        layers = (layer.contents for layer in config.stack)
        self._layer_weights = sum(self._stored[own][name].weights for own in layers for name in own.multiplied)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        config = self.config
        return self._origin.tokenizer(config.settings.text("model_type", default=config.family).lower())

    def _read(self, contents: Contents) -> dict[str, Any]:
        """Its tensors, by the names that were declared."""
        stored = self._stored[contents]
        tensors = {name: tensor.read() for name, tensor in stored.items()}
        for name, bias in contents.biases.items():
            # Quantizers add biases of their own, whatever the config says.
            if (
                bias.denial
                and f"{name}.bias" in tensors
                and tensors[f"{name}.bias"].any()
                and not stored[name].quantized
            ):
                raise Error(f"{bias.denial}, but there is {self._store.describe(f'{contents.prefix}{name}.bias')}")
        return tensors | {name: scales for name, scales in self._scales.get(contents, {}).items() if scales}

    def _module(self, contents: Contents) -> Module:
        tensors = self._read(contents)
        matrices = {name: tensors.pop(name) for name in (*contents.matrices, EMBEDDING, HEAD) if name in tensors}
        experts = {name: tensors.pop(name) for name in contents.experts}
        return Module(contents.prefix, matrices, tensors, experts)

    def _layer(self, index: int) -> Module:
        return self._module(self.config.stack[index].contents)

    def _device_bytes(self, dtype: str) -> int:
        """About what the weights take, with dense ones in that type."""
        every = (tensor for stored in self._stored.values() for tensor in stored.values())
        return sum(t.device_bytes if t.quantized else t.weights * element_bytes(dtype) for t in every)

    def _matrix_bytes(self, contents: Contents, tensors: Mapping[str, Any], with_ortho: bool) -> int:
        """What a layer's matrices take in the files. `tensors` are as they were read."""
        return sum(
            tensors[name].stored_bytes(with_ortho)
            if isinstance(tensors[name], Packed)
            else self._stored[contents][name].nbytes
            for name in contents.multiplied
        )

    def _declared_ends(self) -> dict[str, Stored[Any]]:
        store, config = self._store, self.config
        embedding, head = store.ends(config.vocabulary, config.hidden, config.tied)
        stored: dict[str, Stored[Any]] = {EMBEDDING: embedding} | ({} if head is None else {HEAD: head})
        if store.has(bias := f"{HEAD}.bias"):
            stored[bias] = store.tensor(bias, (config.vocabulary,))
        return stored

    def _declared(self, contents: Contents) -> dict[str, Stored[Any]]:
        store, prefix = self._store, contents.prefix
        stored: dict[str, Stored[Any]] = {n: store.matrix(prefix + n, shape) for n, shape in contents.matrices.items()}
        vectors = contents.vectors | {
            f"{name}.bias": (contents.matrices[name][0],)
            for name, bias in contents.biases.items()
            if bias.required or store.has(f"{prefix}{name}.bias")
        }
        stored |= {name: store.tensor(prefix + name, shape) for name, shape in vectors.items()}
        return stored | {n: store.experts((prefix + n).rstrip("."), *shape) for n, shape in contents.experts.items()}


def opened(model: Checkpoint | str | os.PathLike[str]) -> Checkpoint:
    return model if isinstance(model, Checkpoint) else Checkpoint(model)
