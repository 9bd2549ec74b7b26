"""Finds the module of a transformers model that each quantized matrix of a checkpoint belongs to."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.pytorch_utils import Conv1D

from .._library import Error
from .._weight import Weight
from ..model._blocks.product import _stacked, explained
from ..model._matrix import ExpertMatrices, Packed
from ..model._tensors import FLOATS, Parts
from ._experts import is_experts, parameter_names
from ._files import Files
from ._stand_in import PackedWeight

# What follows a block's name in that of a matrix of its experts. Granite has the last two.
_IN_EXPERTS = re.compile(r"\.(experts\.(\d+\.)?\w+|input_linear|output_linear)$")


class Placement:
    """It takes the weights that stay packed out of a model that has no values yet.

    Attributes:
        linears, experts: By their modules' names, what reads their weights.
        dequantized: The matrices that transformers loads as dense ones, by the names under which it gets them.
    """

    def __init__(self, model: Any, files: Files, dequantize: Sequence[str]) -> None:
        self.linears: dict[str, Callable[[], Any]] = {}
        self.experts: dict[str, Callable[[], ExpertMatrices]] = {}
        self.dequantized: dict[str, Dequantized] = {}
        self._model, self._files, self._store = model, files, files.store
        self._parameters = model.state_dict()
        self._rules = [
            [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, kind)]
            for kind in (WeightRenaming, WeightConverter)
        ]
        matrices = list(files.quantized())
        self._untie([stored for _, stored in matrices])
        self._tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
        self._wanted = self._named(dequantize)
        self._unfit: list[str] = []
        for parts, stored in matrices:
            self._place(parts, stored)
        if self._unfit:
            names = dict.fromkeys(re.sub(r"\b\d+\b", "*", name) for name in self._unfit)
            logging.getLogger("tilewright").warning(
                "these matrices are dequantized, since the model has no plain nn.Linear for them: %s", ", ".join(names)
            )

    def _target(self, stored: str) -> tuple[str, bool]:
        """The parameter that transformers would load that tensor into, and whether it would rearrange it."""
        name, converter = rename_source_key(stored, *self._rules, self._model.base_model_prefix, self._parameters)
        return (
            (stored, False) if name not in self._parameters and stored in self._parameters else (name, bool(converter))
        )

    def _untie(self, quantized: list[str]) -> None:
        """Quantizers may store a head beside the embedding, and leave the config as it was."""
        tensors, ties = self._files.tensors, self._model.all_tied_weights_keys
        if not ties:
            return
        packed = {self._target(name)[0] for name in quantized}
        present = packed | {self._target(tensors.entry(name).stored_name)[0] for name in tensors}
        for pair in list(ties.items()):
            if present.issuperset(pair) and packed.intersection(pair):
                del ties[pair[0]]
                self._model.config.tie_word_embeddings = self._model.config.get_text_config().tie_word_embeddings = (
                    False
                )

    def _named(self, endings: Sequence[str]) -> set[str]:
        layers = [name for name, module in self._model.named_modules() if isinstance(module, nn.Linear)]
        named: set[str] = set()
        for ending in endings:
            if not (found := [name for name in layers if f".{name}".endswith(f".{ending}")]):
                raise ValueError(
                    f"dequantize has {ending!r}, but no linear layer's name is that or ends in '.{ending}'"
                )
            named.update(found)
        return named

    def _place(self, parts: Parts, stored: str) -> None:
        target, rearranged = self._target(stored)
        path = target.rpartition(".")[0]
        module = self._model.get_submodule(path) if target in self._parameters else None
        if (module is None or is_experts(module)) and self._place_experts(parts, stored):
            return
        if module is None or parts.is_parameter:
            return  # transformers reports its tensors, unless it knows them for a part that it leaves out.
        if _is_plain_linear(module) and not (rearranged or target in self._tied or path in self._wanted):
            self._place_linear(parts, path, module)
            return
        transposed, shape = isinstance(module, Conv1D), tuple(self._parameters[target].shape)
        if rearranged and self._store.scheme:
            try:
                shape = self._store.scheme.source(parts).shape
            except (TypeError, ValueError) as problem:
                raise Error(f"{self._files.tensors.place}: {parts.module}: {problem}") from None
        matrix: Any = self._store.matrix(parts.module, shape[::-1] if transposed else shape).read()
        self.dequantized[stored] = Dequantized(matrix, transposed, self._parameters[target].dtype)
        if not rearranged:
            self._fit_bias(parts, module, matrix.shape[0])
        if not (isinstance(module, nn.Embedding) or target in self._tied or path in self._wanted):
            self._unfit.append(parts.module)

    def _place_linear(self, parts: Parts, path: str, layer: Any) -> None:
        self.linears[path] = self._store.matrix(parts.module, tuple(layer.weight.shape)).read
        self._fit_bias(parts, layer, layer.out_features)
        _take_out(layer, "weight")

    def _fit_bias(self, parts: Parts, module: Any, rows: int) -> None:
        """Quantizers add biases of their own, whatever the config says."""
        if "bias" not in parts or getattr(module, "bias", None) is not None:
            return
        if not parts.read("bias", FLOATS, (rows,)).any():
            self._store.tensor(parts.name("bias"), (rows,))
        elif _is_plain_linear(module):
            module.bias = nn.Parameter(module.weight.new_empty(rows))

    def _place_experts(self, parts: Parts, stored: str) -> bool:
        if not (inside := _IN_EXPERTS.search(parts.module)):
            return False
        block, stored_block = parts.module[: inside.start()], stored[: stored.rindex(inside[0])]
        target = self._target(f"{stored_block}.experts.down_proj")[0]
        path = target.rpartition(".")[0]
        if path in self.experts:
            return True
        if target not in self._parameters or not is_experts(owner := self._model.get_submodule(path)):
            return False
        count, hidden, inner = (owner.down_proj.mT if owner.is_transposed else owner.down_proj).shape
        if owner.has_gate:
            self.experts[path] = self._store.experts(block, count, inner, hidden, not owner.is_concatenated).read
        else:
            self.experts[path] = self._ungated(block, count, inner, hidden)
        for name in parameter_names(owner):
            _take_out(owner, name)
            if owner.has_bias:
                _take_out(owner, f"{name}_bias")
        return True

    def _ungated(self, block: str, count: int, inner: int, hidden: int) -> Callable[[], ExpertMatrices]:
        def sources(name: str, shape: tuple[int, int]) -> list[Any]:
            modules = [f"{block}.experts.{index}.{name}" for index in range(count)]
            matrices = [self._store.matrix(module, shape).read() for module in modules]
            for module, matrix in zip(modules, matrices, strict=True):
                if not isinstance(matrix, Packed) or matrix.ortho:
                    raise Error(f"{module} is dense or has an Ortho stream, unlike what experts without a gate need")
            return [getattr(matrix, "base", None) for matrix in matrices]

        up, down = sources("up_proj", (inner, hidden)), sources("down_proj", (hidden, inner))
        origin = f"{self._files.tensors.place}: the experts of {block}"
        return lambda: ExpertMatrices(None, up, down, None, None, None, origin)


class Dequantized:
    """A matrix for transformers' loader. Indexing dequantizes it, just as it reads a slice of a file."""

    def __init__(self, matrix: Packed, transposed: bool, dtype: torch.dtype) -> None:
        self._matrix, self._transposed, self._dtype = matrix, transposed, dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        matrix = self._matrix
        try:
            values = torch.from_numpy(Weight(matrix.base, "cpu", ortho=_stacked([matrix])).dequantize())
        except Error as problem:
            raise explained(problem, matrix.origin) from None
        return (values.T if self._transposed else values).to(self._dtype).contiguous()[index]


def _is_plain_linear(module: nn.Module) -> bool:
    """Falcon's subclass only adds its bias in a second step."""
    return type(module) is nn.Linear or type(module).__name__ == "FalconLinear"


def _take_out(module: nn.Module, name: str) -> None:
    parameter = getattr(module, name)
    delattr(module, name)
    setattr(module, name, PackedWeight(parameter.shape, parameter.dtype, parameter.device))
