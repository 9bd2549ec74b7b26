"""The quantizer "tilewright" in transformers' registry. No file names it: only `from_pretrained` asks for it."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._library import Error
from ..model._blocks.product import explained
from ._experts import NAME, PackedExperts, take_over
from ._files import Files
from ._layers import LoadedModule, PackedLinear
from ._placement import Placement
from ._saving import Saver
from ._settings import remove_settings


@dataclasses.dataclass
class Job:
    """What to load, and how. `state` is transformers' state_dict, filled once the model's modules are known."""

    files: Files
    device: torch.device
    compute: str | None
    dequantize: Sequence[str]
    state: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> "Job":
        return self  # transformers copies the config that holds it.


@register_quantization_config(NAME)
class Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        self.quant_method, self.job = NAME, job

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": NAME}


@register_quantizer(NAME)
class Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = True  # Through adapters.
    is_compileable = True

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        job = self.quantization_config.job
        self._placement = Placement(model, job.files, job.dequantize)
        job.state |= job.files.others() | self._placement.dequantized

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> None:
        """Only now, since transformers replaces each buffer that is in no file, and so would a layer's token."""
        job, placement = self.quantization_config.job, self._placement
        del self.quantization_config.job, self._placement
        head, places = model.get_output_embeddings(), {}
        for path, read in placement.linears.items():
            layer = model.get_submodule(path)
            places[path] = _packed(PackedLinear, read(), layer, job.device, None if layer is head else job.compute)
        for path, read in placement.experts.items():
            owner = model.get_submodule(path)
            matrices = read().converted(str(owner.down_proj.dtype).removeprefix("torch."))
            places[f"{path}.packed"] = _packed(PackedExperts, matrices, owner, job.device, job.compute)
            take_over(owner)
        for path, module in places.items():
            module.place = path
            _put(model, path, module.eval())
        self._saver = Saver(job.files.verbatim(), set(places), placement.dequantized)

    def save_tilewright_model(self, save: Callable[..., Any], call: inspect.BoundArguments) -> Any:
        """Takes over a call of `save_pretrained`, which is `save`."""
        return self._saver.save(save, call)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, torch.Tensor] | None, dict[str, str]]:
        return self._saver.prepared or (None, {})

    def _dequantize(self, model: Any, dtype: Any = None) -> Any:
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        for path in [path for path, module in model.named_modules() if isinstance(module, LoadedModule)]:
            module, owner = model.get_submodule(path), model.get_submodule(path.rpartition(".")[0])
            if isinstance(module, PackedLinear):
                _put(model, path, module.dense(dtype))
                continue
            for name, tensor in module.dense(owner, dtype).items():
                setattr(owner, name, nn.Parameter(tensor, False))
            del owner.packed
        remove_settings(model.config)
        return model


def _packed(kind: Any, matrices: Any, *arguments: Any) -> Any:
    try:
        return kind(matrices, *arguments)
    except Error as problem:
        raise explained(problem, matrices.origin) from None


def _put(model: nn.Module, path: str, module: nn.Module) -> None:
    parent, _, name = path.rpartition(".")
    setattr(model.get_submodule(parent), name, module)
