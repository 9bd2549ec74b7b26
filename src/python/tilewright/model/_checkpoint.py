"""A model's files."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from ._companions import GENERATION, TOKENIZER_FILES
from ._config import EMBEDDING, FINAL_NORM, HEAD, Config, layer_prefix
from ._format import MANIFEST, ORTHO, Streams, read_manifest
from ._hub import Files
from ._inventory import ADAPTER, packed_modules, refuse_adapter
from ._matrix import Matrix, Module, Packed
from ._schemes import OWN_FILES, read_scheme
from ._settings import Settings
from ._tensors import FLOATS, Tensors, weight_files
from ._vocabulary import load_tokenizer


class Checkpoint:
    """A 16-bit, GPTQ, AWQ, AutoRound or compressed-tensors model, from a folder or a Hugging Face name.

    Args:
        revision: A branch, a tag or a commit of a model on Hugging Face.
        trust_zeros: Takes a GPTQ model's zero points as they are, even if they look mislabelled or overwritten.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, revision: str | None = None, trust_zeros: bool = False
    ) -> None:
        # The settings come first, so that a model that is refused costs no long download.
        self._files = files = Files(model, revision, ["config.json", ADAPTER, MANIFEST, ORTHO])
        self.folder = folder = files.folder
        files.fetch([*OWN_FILES, GENERATION, *TOKENIZER_FILES])
        refuse_adapter(folder)
        settings = Settings.read(folder / "config.json")
        manifest = read_manifest(folder, settings)
        self.config = Config(settings)
        self.scheme = read_scheme(settings, folder)
        self._trust_zeros = bool(trust_zeros)
        if trust_zeros and not (self.scheme and self.scheme.has_gptq_zeros):
            raise ValueError(f"trust_zeros is set, but {folder} has no GPTQ zero points")

        self._tensors = Tensors(weight_files(files, settings), folder, self.config.note)
        self._packed = packed_modules(self._tensors, self.config, self.scheme)
        self._streams = Streams(manifest, self._tensors, self.scheme, self._packed)
        self.corrected = self._streams.modules

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.folder, self.config, self._files.hub_name)

    def _embedding(self) -> NDArray[Any]:
        """A tied matrix may be stored under either of its names."""
        only_head = self.config.tied and EMBEDDING not in self._tensors and f"{HEAD}.weight" in self._tensors
        name = f"{HEAD}.weight" if only_head else EMBEDDING
        return self._tensors.read(name, FLOATS, (self.config.vocabulary, self.config.hidden))

    def _layer(self, index: int) -> Module:
        return self._module(layer_prefix(index), self.config.matrices, self.config.norms)

    def _head(self) -> Module:
        """The final norm and the head. A head that is just the embedding is left out."""
        config, tensors = self.config, self._tensors
        shape, norms = (config.vocabulary, config.hidden), {FINAL_NORM: config.hidden}
        if not config.tied or HEAD in self._packed:
            return self._module("", {HEAD: shape}, norms)
        embedding = self._embedding()
        if f"{HEAD}.weight" in tensors and not np.array_equal(embedding, tensors.read(f"{HEAD}.weight", FLOATS, shape)):
            raise Error(
                f"{config.settings.describe('tie_word_embeddings')}, but {tensors.describe(f'{HEAD}.weight')} differs "
                f"from {EMBEDDING}; set it to false to use both"
            )
        if f"{HEAD}.bias" not in tensors:
            return self._module("", {}, norms)
        return dataclasses.replace(
            self._module("", {}, norms | {f"{HEAD}.bias": config.vocabulary}), matrices={HEAD: embedding}
        )

    def _module(self, prefix: str, matrices: dict[str, tuple[int, int]], norms: dict[str, int]) -> Module:
        config, tensors = self.config, self._tensors
        sizes = norms | {
            f"{name}.bias": shape[0]
            for name, shape in matrices.items()
            if name in config.biased or f"{prefix}{name}.bias" in tensors
        }
        module = Module(
            prefix,
            {name: self._matrix(prefix + name, shape) for name, shape in matrices.items()},
            {name: tensors.read(prefix + name, FLOATS, (size,)) for name, size in sizes.items()},
        )
        for name, key in config.unbiased.items():
            bias = module.vectors.get(f"{name}.bias")
            # Quantizers add biases of their own, whatever the config says.
            if bias is not None and bias.any() and prefix + name not in self._packed:
                raise Error(f"{config.settings.describe(key)}, but there is {tensors.describe(f'{prefix}{name}.bias')}")
        return module

    def _matrix(self, module: str, shape: tuple[int, int]) -> Matrix:
        if self.scheme is None or module not in self._packed:
            return self._tensors.read(f"{module}.weight", FLOATS, shape)
        origin = f"{self._tensors.file(f'{module}.{self.scheme.parts[0]}')}: {module}"
        try:
            source = self.scheme.source(self._tensors, module)
        except (TypeError, ValueError) as problem:
            raise Error(f"{origin}: {problem}") from None
        if source.shape != shape:
            raise Error(f"{origin} holds {source.shape} at 4 bits; the config calls for {shape}{self.config.note}")
        source = dataclasses.replace(source, trust_zeros=self._trust_zeros)
        return Packed(source, self._streams.read(module, source), origin)


def opened(model: Checkpoint | str | os.PathLike[str]) -> Checkpoint:
    return model if isinstance(model, Checkpoint) else Checkpoint(model)
