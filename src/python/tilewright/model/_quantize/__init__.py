"""A 16-bit model to a 4-bit one, a layer at a time."""

import dataclasses
import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arguments import instance
from ..._library import version
from .._arrays import Arrays
from .._checkpoint import Checkpoint, opened
from .._companions import companions
from .._device import Device
from .._folder import Folder
from .._gguf import GgufFile
from .._hub import Files
from .._matrix import Module
from .._model import Tokens, checked_tokens, each_sequence
from .._progress import tracked
from .._settings import unsupported
from .._store import Store
from .._tensors import EMBEDDING, HEAD
from .calibration import Stream
from .config import written_config
from .draft import Draft, expect_new, new_folder
from .layer import LayerQuantizer, loadable
from .packing import in_eight_bits, unpack
from .recipe import Plan, Recipe
from .smoothing import mix_values
from .writer import Writer

__all__ = ["Recipe", "quantize", "save"]


@dataclasses.dataclass(frozen=True)
class Saved:
    recipe: Recipe
    group_sizes: dict[str, int]
    bytes: int  # Of all the files.
    bits_per_weight: float  # As in Model.
    left_out: list[str]  # Files that look like licences, but may be private.
    unreached_experts: int | None  # That GPTQ rounded to nearest, for want of tokens.
    resumed_layers: int
    rounded_on: str


def _quantizable_files(source: Checkpoint) -> Files:
    origin, name = source._origin, source._origin.name
    if not isinstance(origin, Folder):
        kind = "is a GGUF file, which" if isinstance(origin, GgufFile) else "has no files, and"
        raise unsupported(f"{name} {kind} cannot be quantized; start from the model's safetensors")
    if source.scheme is not None:
        raise unsupported(f"{name} is quantized already; start from its 16-bit original")
    return origin.files


def _sequences(source: Checkpoint, calibration: Iterable[Tokens] | None) -> list[NDArray[np.int32]]:
    config = source.config
    given = each_sequence(() if calibration is None else calibration, "calibration")
    sequences = [checked_tokens(tokens, config.vocabulary) for tokens in given]
    if calibration is not None and not sequences:
        raise ValueError("the calibration text is empty")
    if (longest := max(map(len, sequences), default=0)) > config.rope.positions:
        raise ValueError(f"{longest} tokens are more than the {config.rope.positions} positions of {source.folder}")
    return sequences


def _job(source: Checkpoint, recipe: Recipe, sequences: list[NDArray[np.int32]], output: Path) -> str:
    """A digest of all that the result depends on, so that no run goes on from the layers of another."""
    assert isinstance(source._store, Store)
    files = [(str(path.resolve()), (own := path.stat()).st_size, own.st_mtime_ns) for path in source._store.files]
    text = [hashlib.sha256(tokens.tobytes()).digest() for tokens in sequences]
    job = version(), output.name, source.config.settings.values, files, recipe, text
    return hashlib.sha256(ascii(job).encode()).hexdigest()[:16]


class _Run:
    def __init__(self, source: Checkpoint, plan: Plan, sequences: list[NDArray[np.int32]], device: Any) -> None:
        self._source, self._plan, self._sequences = source, plan, sequences
        self._device = Device(device) if sequences else None
        self.arrays = Arrays(self._device.name if self._device and plan.recipe.method == "gptq" else "cpu")
        self.unreached = 0

    def modules(self, draft: Draft, progress: bool) -> Iterator[Module]:
        """The ends, and then the layers."""
        source, plan, config = self._source, self._plan, self._source.config
        original = ends = source._module(config.ends.contents)
        if plan.recipe.int8_ends:
            matrices = {name: in_eight_bits(np.asarray(own), plan.ends, name) for name, own in ends.matrices.items()}
            # transformers ties a head to the embedding's codes, but not to its scales.
            scales = {} if HEAD in matrices else {f"{HEAD}.weight_scale": matrices[EMBEDDING].base.scales}
            ends = Module(ends.prefix, {**matrices}, ends.vectors | scales)
        exact = self._stream(original, False)
        ours = self._stream(ends, plan.for_a8) if plan.recipe.method == "gptq" else None
        yield ends

        # Running the text through these again takes less than saving both streams after every layer would.
        for index in tracked(range(draft.finished), "resuming", "layer", progress and draft.finished > 0):
            layer, (tensors, unreached) = config.stack[index], draft.kept(index)
            module = unpack(
                layer.contents.prefix, tensors, plan.dense, lambda name: plan.layouts.get(name, plan.experts)
            )
            for stream, own in ((exact, self._layer(index).tensors), (ours, loadable(config, layer, module))):
                if stream and draft.finished < config.layers:
                    stream.enter(layer.contents, own)
                    for part in layer.parts:
                        stream.advance(part)
            self.unreached += unreached
            yield module

        for index in tracked(range(draft.finished, config.layers), "quantizing", "layer", progress):
            quantizer = LayerQuantizer(self.arrays, plan, config.stack[index], self._layer(index), exact, ours)
            module = quantizer.run()
            if exact:  # Without text, there is little work to lose.
                draft.keep(module, quantizer.unreached)
            self.unreached += quantizer.unreached
            yield module

    def _layer(self, index: int) -> Module:
        layer = self._source._layer(index)
        return mix_values(self._source.config, layer) if self._plan.recipe.smoothing else layer

    def _stream(self, ends: Module, a8: bool) -> Stream | None:
        if self._device is None:
            return None
        stream = Stream(self._device, self.arrays, self._source.config, self._source._store.dtype, self._sequences, a8)
        stream.embed({name: tensor for name, tensor in ends.tensors.items() if name != HEAD})
        return stream


def quantize(
    checkpoint: Checkpoint | str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe | None = None,
    calibration: Iterable[Tokens] | None = None,
    *,
    device: Any = None,
    progress: bool = False,
) -> Recipe:
    """Saves a 4-bit model in the new folder `output`, and returns the recipe with its defaults filled in.

    `calibration` are sequences of tokens, such as `Tokenizer.windows` makes. They run on `device`, and so does GPTQ if
    CuPy is installed. If such a run was interrupted, the same call goes on after its last finished layer.
    The result's `group_size` stays None if the matrices got different sizes.
    """
    recipe = Recipe() if recipe is None else instance(recipe, "recipe", Recipe)
    saved = save(checkpoint, output, recipe, calibration, device, progress)
    if saved.left_out:
        warnings.warn(f"not copied to {output}, since they may be private: {saved.left_out}", stacklevel=2)
    if count := saved.unreached_experts:
        warnings.warn(
            f"the calibration text never reached {count} experts, which were rounded to nearest", stacklevel=2
        )
    return saved.recipe


def save(
    checkpoint: Checkpoint | str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe,
    calibration: Iterable[Tokens] | None,
    device: Any,
    progress: bool,
) -> Saved:
    expect_new(output := Path(output))
    source = opened(checkpoint)
    files = _quantizable_files(source)
    plan = Plan(source, recipe, calibration is not None)
    recipe, sequences = plan.recipe, _sequences(source, calibration)
    copies, left_out = companions(files)
    run = _Run(source, plan, sequences, device)

    with new_folder(output, _job(source, recipe, sequences, output)) as draft, run.arrays.in_use():
        layer_bytes, end_bytes = plan.file_bytes()
        draft.expect_room(layer_bytes * (2 if sequences else 1) + end_bytes + sum(p.stat().st_size for p in copies))
        writer, resumed = Writer(draft.folder), draft.finished
        for module in run.modules(draft, progress):
            writer.add_module(module)
        unreached = run.unreached if plan.has_experts and recipe.method == "gptq" else None
        made = dataclasses.asdict(recipe) | {"calibration_tokens": sum(map(len, sequences))}
        made |= {} if unreached is None else {"unreached_experts": unreached}
        # Scales that were fitted without the outliers clip them, and only the streams put them back.
        needs_ortho = recipe.ortho_selection == "outliers" and writer.has_streams
        writer.finish(written_config(plan, source._store.dtype, needs_ortho), made, files.folder, copies)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    bits = plan.bits(writer.stream_bytes)
    return Saved(recipe, plan.group_sizes, size, bits, left_out, unreached, resumed, run.arrays.place)
