"""`save_pretrained`: the quantized tensors as they were read, and all others as the model now has them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion

from ..model._format import MANIFEST, ORTHO
from ..model._safetensors import INDEX, SINGLE
from ..model._schemes import OWN_FILES
from ..torch._packed import PackedModule
from ._files import Verbatim, shared_tensor
from ._layers import LoadedModule
from ._placement import Dequantized

_ADVICE = "Save an adapter alone, or call model.dequantize() and save the dense model"


class Saver:
    """`places` are the names of the packed modules.

    Attributes:
        prepared: The tensors and the metadata to write, while a call runs.
    """

    def __init__(self, verbatim: Verbatim, places: set[str], dequantized: dict[str, Dequantized]) -> None:
        self._verbatim, self._places, self._dequantized = verbatim, places, dequantized
        self.prepared: tuple[dict[str, torch.Tensor], dict[str, str]] | None = None

    def save(self, save: Callable[..., Any], call: inspect.BoundArguments) -> Any:
        given = call.arguments
        model, folder = given["self"], Path(given["save_directory"])
        for option in ("push_to_hub", "variant", "distributed_checkpoint"):
            if given.get(option):
                hint = "; call model.push_to_hub()" if option == "push_to_hub" else ""
                raise NotImplementedError(f"save_pretrained takes no {option} for a model on Tilewright{hint}")
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is a file; expected a folder")
        tensors = self._tensors(model, given.get("state_dict") or model.state_dict())
        self.prepared = tensors, dict(self._verbatim.metadata)
        given["save_original_format"] = False  # They have their names in the files already.
        before = {name: _stamp(folder / name) for name in (SINGLE, INDEX)}
        try:
            result = save(*call.args, **call.kwargs)
        finally:
            self.prepared = None
        untouched = [name for name, stamp in before.items() if _stamp(folder / name) == stamp]
        if len(untouched) == 1:  # Both are, in a process that leaves the writing to another.
            # transformers keeps an earlier model's single file beside new shards, or its index beside a single file.
            (folder / untouched[0]).unlink(missing_ok=True)
            self._write_files(folder)
        return result

    def _tensors(self, model: Any, state: dict[str, Any]) -> dict[str, torch.Tensor]:
        modules = {name: module for name, module in model.named_modules() if isinstance(module, PackedModule)}
        for name in sorted(self._places | modules.keys()):
            own = modules.get(name)
            if not (
                isinstance(own, LoadedModule) and own.place == name and own.has_state(state.get(f"{name}._extra_state"))
            ):
                raise NotImplementedError(
                    f"save_pretrained writes the quantized layers as they were loaded, but {name!r} has been changed, "
                    f"moved or wrapped since. {_ADVICE}"
                )
        extra = {f"{name}._extra_state" for name in modules}
        dense = {name: t for name, t in state.items() if name not in extra}
        dense = revert_weight_conversion(model, dense)
        for name, loaded in self._dequantized.items():
            tensor = dense.get(name)
            if tensor is None or not torch.equal(tensor, loaded[...].to(tensor)):
                raise NotImplementedError(
                    f"{name} was dequantized when it was loaded, and has changed since, so the checkpoint's format "
                    f"cannot hold it. {_ADVICE}"
                )
        addresses = {dense[name].data_ptr() for name in self._dequantized}  # A tied head goes with its embedding.
        kept = {name: tensor for name, tensor in dense.items() if tensor.data_ptr() not in addresses}
        return kept | {name: shared_tensor(array) for name, array in self._verbatim.tensors.items()}

    def _write_files(self, folder: Path) -> None:
        """The settings and the streams of a model that was there before go with its weights."""
        for name in (*OWN_FILES, MANIFEST, ORTHO):
            (folder / name).unlink(missing_ok=True)  # In the hub's cache, writing would go through a link.
        for name, contents in self._verbatim.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(contents)
        if (own := (folder / MANIFEST).parent).is_dir() and not any(own.iterdir()):
            own.rmdir()


def _stamp(path: Path) -> tuple[int, int] | None:
    """It changes when the file is written."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
