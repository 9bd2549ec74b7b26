"""A 4-bit layer's checkpoint tensors, in the form that a state_dict stores. The packed weight itself is private."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from .._call import Array, Call
from .._copies import copy
from .._source import ARRAYS, Source
from .._weight import Csr, Weight

VERSION = 1
Keep = Callable[[Array, str], torch.Tensor | None]


def host_tensor(array: Array, name: str) -> torch.Tensor | None:
    """A copy in host memory, from any framework and of any type."""
    if array is None:
        return None
    view = Call(array, name).first
    if view.device != "cpu" or isinstance(array, torch.Tensor):
        return (array if isinstance(array, torch.Tensor) else from_dlpack(array)).detach().to("cpu", copy=True)
    tensor = torch.empty(view.shape, dtype=getattr(torch, view.dtype), device="cpu")
    copy(array, tensor)
    return tensor


def host_csr(ortho: Csr | None) -> Csr | None:
    if ortho is None:
        return None
    if not isinstance(ortho, (tuple, list)) or len(ortho) != 3:
        raise TypeError(
            f"ortho is a {type(ortho).__name__}; expected (indptr, columns, values), which a layer can save"
        )
    indptr, columns, values = (host_tensor(array, "ortho") for array in ortho)
    return indptr, columns, values


def _plain(value: Any) -> Any:
    """Without NumPy's types, which torch.load refuses under weights_only."""
    if isinstance(value, (tuple, list)):
        return tuple(map(_plain, value))
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value


def source_state(source: Source, keep: Keep = host_tensor) -> dict[str, Any]:
    fields = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    return {name: keep(value, name) if name in ARRAYS else _plain(value) for name, value in fields.items()}


def make_state(
    sources: Sequence[Source], ortho: Csr | None, gated: bool, smoothing: Array, keep: Keep = host_tensor
) -> dict[str, Any]:
    return {
        "version": VERSION,
        "sources": [source_state(source, keep) for source in sources],
        "ortho": host_csr(ortho),
        "gated": bool(gated),
        "smoothing": host_tensor(smoothing, "smoothing"),
    }


def check_version(state: Any) -> None:
    version = state.get("version") if isinstance(state, dict) else None
    if version != VERSION:
        raise ValueError(f"the state of a Tilewright layer has version {version!r}, but this release reads {VERSION}")


def checked_state(state: Any) -> dict[str, Any]:
    check_version(state)
    sources = [Source(**fields) for fields in state["sources"]]
    # A saved layer was accepted when it was made, possibly by a release that took AutoGPTQ's overwritten zeros.
    sources = [dataclasses.replace(own, trust_zeros=True) if own.writer == "autogptq" else own for own in sources]
    return make_state(sources, state["ortho"], state["gated"], state["smoothing"])


def pack(state: dict[str, Any], device: torch.device) -> Weight:
    return Weight([Source(**fields) for fields in state["sources"]], device, gated=state["gated"], ortho=state["ortho"])
