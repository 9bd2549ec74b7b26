"""A 16-bit model to a 4-bit one, a layer at a time."""

import dataclasses
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._arguments import choice, integer, real
from .._library import Error
from .._quantizer import quantize_arrays
from ._blocks.contents import converted
from ._calibration import PRODUCTS, Calibration, Inputs
from ._checkpoint import Checkpoint, opened
from ._companions import companions
from ._config import Config
from ._device import Device
from ._folder import Folder
from ._gguf import GgufFile
from ._gptq import Gptq
from ._hub import Files
from ._matrix import Matrix, Module
from ._model import Tokens, checked_tokens
from ._progress import tracked
from ._schemes.compressed_tensors import written_settings
from ._settings import unsupported
from ._smoothing import smooth
from ._tensors import EMBEDDING
from ._writer import Writer, new_folder, pack

_USUAL_GROUPS = 128, 64, 32, 16
_FAMILIES = "llama", "mistral", "qwen2", "qwen3"  # Whose layers are just PRODUCTS.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How the layers' matrices are quantized. The embedding and the head stay as they are.

    Args:
        method: "rtn" rounds to nearest, and "gptq" makes up for each column's error in the later ones. By default it
            is GPTQ if there is calibration text.
        group_size: It divides every matrix's columns, as compressed-tensors requires, or is -1 for one group a row.
            By default each matrix gets the largest of 128, 64, 32 and 16 that divides its own, or else -1.
        symmetric: Stores no zero points.
        ortho_density: The share of each matrix's weights that get an entry in its Ortho stream.
        ortho_selection: "residuals" or "outliers", as in `quantize_arrays`.
        smoothing: The strength of the smoothing for mode a8, up to 1; usually 0.5. It needs calibration text.
    """

    method: str | None = None
    group_size: int | None = None
    symmetric: bool = False
    ortho_density: float = 0.0
    ortho_selection: str = "residuals"
    smoothing: float = 0.0


@dataclasses.dataclass(frozen=True)
class Saved:
    recipe: Recipe
    group_sizes: dict[str, int]
    bytes: int  # Of all the files.
    bits_per_weight: float  # As in Model.
    left_out: list[str]  # Files that look like licences, but may be private.


def _quantizable_files(source: Checkpoint) -> Files:
    origin, name = source._origin, source._origin.name
    if not isinstance(origin, Folder):
        kind = "is a GGUF file, which" if isinstance(origin, GgufFile) else "has no files, and"
        raise unsupported(f"{name} {kind} cannot be quantized; start from the model's safetensors")
    if source.scheme is not None:
        raise unsupported(f"{name} is quantized already; start from its 16-bit original")
    if source.config.family not in _FAMILIES:
        raise unsupported(
            f"{name} is a {source.config.family} model, which runs but cannot be quantized yet; expected "
            f"{' or '.join(_FAMILIES)}"
        )
    return origin.files


def _group_sizes(size: int | None, config: Config) -> dict[str, int]:
    """For each of a layer's matrices."""
    widths = {name: k for name, (_, k) in config.stack[0].contents.matrices.items()}
    if size is None:
        return {name: next((size for size in _USUAL_GROUPS if k % size == 0), -1) for name, k in widths.items()}
    size, distinct = integer(size, "group_size"), sorted(set(widths.values()))
    if size != -1 and (size < 16 or any(k % size for k in distinct)):
        usual = [size for size in _USUAL_GROUPS if not any(k % size for k in distinct)] + [-1]
        raise ValueError(
            f"group_size is {size}; it has to be 16 or more and divide rows of {' and '.join(map(str, distinct))} "
            f"weights, or be -1: try {' or '.join(map(str, usual))}, or leave it out to have one chosen for each matrix"
        )
    return dict.fromkeys(widths, size)


def _settled(recipe: Recipe, group_sizes: dict[str, int], calibrated: bool) -> Recipe:
    """Checked, with its defaults filled in, and in types that JSON has."""
    method = choice(recipe.method, "method", {None: "gptq" if calibrated else "rtn", "rtn": "rtn", "gptq": "gptq"})
    density, strength = real(recipe.ortho_density, "ortho_density"), real(recipe.smoothing, "smoothing")
    for name, value in (("ortho_density", density), ("smoothing", strength)):
        if not 0 <= value <= 1:
            raise ValueError(f"{name} is {value}; expected 0 to 1")
    if not calibrated and (method == "gptq" or strength):
        raise ValueError(f"{'smoothing' if strength else 'GPTQ'} needs calibration text")
    if choice(recipe.ortho_selection, "ortho_selection", {"residuals": False, "outliers": True}) and not density:
        raise ValueError("ortho_selection is 'outliers', but ortho_density is 0")
    sizes = set(group_sizes.values())
    size = sizes.pop() if len(sizes) == 1 else None
    return Recipe(method, size, bool(recipe.symmetric), density, recipe.ortho_selection, strength)


def _quantize_layer(
    layer: Module,
    config: Config,
    recipe: Recipe,
    group_sizes: dict[str, int],
    inputs: dict[str, Inputs],
    scale_dtype: str,
) -> Module:
    floats = {
        name: converted(np.array(matrix, np.float32), "float32", layer.prefix + name)
        for name, matrix in layer.matrices.items()
    }
    vectors = dict(layer.vectors)
    if recipe.smoothing:
        smooth(config, floats, vectors, inputs, recipe.smoothing)
    matrices: dict[str, Matrix] = {}
    for key, names in PRODUCTS.items():
        seen = inputs.pop(key, None)
        gptq = None if seen is None or seen.moments is None else Gptq(seen.moments)
        importance = gptq.importance if gptq else seen.squares if seen and seen.squares.any() else None
        for name in names:
            has_entries = round(recipe.ortho_density * floats[name].size) > 0
            try:
                arrays = quantize_arrays(
                    floats[name],
                    group_sizes[name],
                    recipe.ortho_density,
                    None if importance is None else np.sqrt(importance).astype(np.float32),  # One row of those squares.
                    symmetric=recipe.symmetric,
                    selection=recipe.ortho_selection if has_entries else "residuals",
                    scale_dtype=scale_dtype,
                )
            except Error as problem:
                raise Error(f"{layer.prefix}{name}: {problem}", problem.status) from None
            matrices[name] = pack(gptq.round(floats[name], arrays) if gptq else arrays)
    return Module(layer.prefix, matrices, vectors)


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

    `calibration` are sequences of tokens, such as `Tokenizer.windows` makes. They run on `device`.
    The result's `group_size` stays None if the matrices got different sizes.
    """
    saved = save(checkpoint, output, recipe or Recipe(), calibration, device, progress)
    if saved.left_out:
        warnings.warn(f"not copied to {output}, since they may be private: {saved.left_out}", stacklevel=2)
    return saved.recipe


def save(
    checkpoint: Checkpoint | str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe,
    calibration: Iterable[Tokens] | None,
    device: Any,
    progress: bool,
) -> Saved:
    with new_folder(Path(output)) as draft:
        source = opened(checkpoint)
        config = source.config
        files = _quantizable_files(source)
        group_sizes = _group_sizes(recipe.group_size, config)
        recipe = _settled(recipe, group_sizes, calibration is not None)
        sequences = [
            checked_tokens(tokens, config.vocabulary) for tokens in ([] if calibration is None else calibration)
        ]
        if calibration is not None and not sequences:
            raise ValueError("the calibration text is empty")
        if (longest := max(map(len, sequences), default=0)) > config.rope.positions:
            raise ValueError(f"{longest} tokens are more than the {config.rope.positions} positions of {source.folder}")
        copies, left_out = companions(files)

        writer, ends = Writer(draft), source._module(config.ends.contents)
        embedding = np.asarray(ends.matrices[EMBEDDING])
        # Other engines convert scales to the model's type, which must not round them.
        scale_dtype = "bfloat16" if embedding.dtype.name == "bfloat16" else "float16"
        text = Calibration(Device(device), config, embedding, sequences) if sequences else None
        writer.add_module(ends)
        for index, blocks in enumerate(tracked(config.stack, "quantizing", "layer", progress)):
            layer = source._layer(index)
            inputs = text.observe(blocks, layer, recipe.method == "gptq") if text else {}
            layer = _quantize_layer(layer, config, recipe, group_sizes, inputs, scale_dtype)
            writer.add_module(layer)
            if text and index + 1 < config.layers:
                text.advance(blocks, layer)
        # Scales that were fitted without the outliers clip them, and only the streams put them back.
        needs_ortho = recipe.ortho_selection == "outliers" and writer.has_streams
        made = dataclasses.asdict(recipe) | {"calibration_tokens": sum(map(len, sequences))}
        writer.finish(source, made, written_settings(group_sizes, recipe.symmetric, needs_ortho), copies)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    return Saved(recipe, group_sizes, size, 8 * writer.packed_bytes / source._layer_weights, left_out)
