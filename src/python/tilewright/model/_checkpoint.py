"""A model's files."""

import os
from typing import Any

from numpy.typing import NDArray

from .._library import Error
from ._config import EMBEDDING, FINAL_NORM, HEAD, Config, layer_prefix
from ._format import FOLDER, MANIFEST, ORTHO, read_manifest, read_ortho
from ._hub import COMPANIONS, locate
from ._matrix import Matrix, Module, Packed
from ._schemes import OWN_FILES, read_scheme
from ._settings import Settings, unsupported
from ._tensors import FLOATS, Tensors, weight_files


class Checkpoint:
    """A 16-bit, GPTQ, AWQ or compressed-tensors model, from a folder or a Hugging Face name."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        # The settings come first, so that a model that is refused costs no long download.
        small = ("config.json", MANIFEST, *OWN_FILES, *COMPANIONS)
        folder = locate(model, small)
        corrected = read_manifest(folder)
        settings = Settings.read(folder / "config.json")
        self.config = Config(settings)
        self.scheme = read_scheme(settings, folder)
        self.folder = locate(model, (*small, "*.safetensors.index.json", "*.safetensors"))
        if self.folder != folder:
            raise Error(f"{model} changed while it was being fetched; try again")
        self._tensors = Tensors(weight_files(folder, settings), folder)
        self._ortho = Tensors([folder / ORTHO] if corrected else [], folder / ORTHO)
        self.corrected = corrected
        modules = [layer_prefix(index) + name for index in range(self.config.layers) for name in self.config.matrices]
        if strays := corrected - {module for module in (*modules, HEAD) if self._is_packed(module)}:
            raise Error(f"{folder / FOLDER} corrects {min(strays)}, which is no 4-bit matrix of this model")

    def _embedding(self) -> NDArray[Any]:
        module = EMBEDDING.removesuffix(".weight")
        if self.scheme is not None and f"{module}.{self.scheme.codes}" in self._tensors:
            raise unsupported(f"{self.folder}: {module} is quantized, which is not supported")
        return self._tensors.read(EMBEDDING, FLOATS, (self.config.vocabulary, self.config.hidden))

    def _layer(self, index: int) -> Module:
        return self._module(layer_prefix(index), self.config.matrices, self.config.norms)

    def _head(self) -> Module:
        """The final norm and the head. A tied head that the files do not hold again is left out."""
        config = self.config
        absent = config.tied and f"{HEAD}.weight" not in self._tensors and not self._is_packed(HEAD)
        matrices = {} if absent else {HEAD: (config.vocabulary, config.hidden)}
        return self._module("", matrices, {FINAL_NORM: config.hidden})

    def _module(self, prefix: str, matrices: dict[str, tuple[int, int]], norms: dict[str, int]) -> Module:
        sizes = norms | {
            f"{name}.bias": shape[0]
            for name, shape in matrices.items()
            if name in self.config.biased or f"{prefix}{name}.bias" in self._tensors
        }
        return Module(
            prefix,
            {name: self._matrix(prefix + name, shape) for name, shape in matrices.items()},
            {name: self._tensors.read(prefix + name, FLOATS, (size,)) for name, size in sizes.items()},
        )

    def _is_packed(self, module: str) -> bool:
        """The tensors show which modules a quantizer skipped. A layer's that has none should have been packed."""
        if self.scheme is None:
            return False
        if f"{module}.{self.scheme.codes}" in self._tensors:
            return True
        return module != HEAD and f"{module}.weight" not in self._tensors

    def _matrix(self, module: str, shape: tuple[int, int]) -> Matrix:
        if self.scheme is None or not self._is_packed(module):
            return self._tensors.read(f"{module}.weight", FLOATS, shape)
        try:
            source = self.scheme.source(self._tensors, module)
        except (TypeError, ValueError) as problem:
            raise Error(f"{self.folder}: {module}: {problem}") from None
        if source.shape != shape:
            raise Error(f"{self.folder}: {module} holds {source.shape} at 4 bits; the config calls for {shape}")
        return Packed(source, read_ortho(self._ortho, module, shape[0]) if module in self.corrected else None)


def opened(model: Checkpoint | str | os.PathLike[str]) -> Checkpoint:
    return model if isinstance(model, Checkpoint) else Checkpoint(model)
