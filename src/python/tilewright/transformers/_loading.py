"""`from_pretrained`."""

import copy
import os
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from .._arguments import instance
from .._library import Error
from .._weight import compute_mode
from ..model._companions import GENERATION
from ..model._folder import Folder
from ..model._origin import open_origin
from ..model._settings import unsupported
from ._files import Files
from ._quantizer import Config, Job
from ._settings import remove_settings, restore_settings

_DTYPES = {name: getattr(torch, name) for name in ("float16", "bfloat16", "float32")}


def from_pretrained(
    model: str | os.PathLike[str],
    device: Any = None,
    *,
    dtype: torch.dtype | str | None = None,
    compute: str | None = None,
    dequantize: str | Iterable[str] | None = None,
    model_class: Any = None,
    revision: str | None = None,
    trust_zeros: bool = False,
    **options: Any,
) -> Any:
    """A transformers model whose quantized linear layers and experts run on Tilewright. Its dense ones stay PyTorch's.

    Args:
        model: A folder of safetensors, or a Hugging Face name. Code that comes with a model is never run.
        device: By default the CPU. transformers' `device_map` means the same, if it names one device.
        dtype: Of the activations and the dense weights. By default that of the checkpoint.
        compute: The mode of the quantized layers, as in `linear`, such as "a8". The head keeps the default.
        dequantize: Linear layers to load as dense ones, by whole names or their last parts. Each must match.
        model_class: Such as `AutoModelForSequenceClassification`. Such a head may be new, and the checkpoint's unused.
            By default it is the class that config.json names, or else `AutoModelForCausalLM`.
        revision: A branch, a tag or a commit of a model on Hugging Face.
        trust_zeros: Takes a GPTQ model's zero points as they are, even if they look mislabelled or overwritten.
        options: `attn_implementation`, and new values for keys of the config.
    """
    compute_mode(compute)
    place = _device(device, options.pop("device_map", None))
    endings = _endings(dequantize)
    if not isinstance(folder := open_origin(model, revision), Folder):
        raise unsupported(f"{folder.name} is a GGUF file; expected safetensors. tilewright.model runs GGUF files")
    config = _config(folder, options)  # First, so that a refused model costs no long download.
    kind = _model_class(model_class, config)
    if kind.config_class is type(config.get_text_config()):  # It is the text part of a multimodal model.
        config = config.get_text_config()
    files = Files(folder, trust_zeros)
    if compute is not None and not files.store.quantized:
        raise ValueError(f"compute is {compute!r}, but {folder.name} has no quantized weights")
    job = Job(files, place, compute, endings)
    has_generation = (folder.folder / GENERATION).exists()
    loaded, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=job.state,
        quantization_config=Config(job),
        dtype=_dtype(dtype, config, files),
        generation_config=transformers.GenerationConfig.from_pretrained(folder.folder) if has_generation else None,
        output_loading_info=True,
    )
    _expect_all(report, loaded, folder, own_class=model_class is not None)
    restore_settings(loaded.config, folder.settings)
    loaded.name_or_path = loaded.config.name_or_path = os.fspath(model)
    if not files.store.quantized:
        loaded.hf_quantizer.remove_quantization_config(loaded)  # Or transformers would refuse to train it.
    return loaded.to(place)


def _endings(dequantize: str | Iterable[str] | None) -> list[str]:
    if dequantize is None:
        return []
    if not isinstance(dequantize, Iterable):
        raise TypeError(f"dequantize is {dequantize!r}; expected names of layers. For all, call model.dequantize()")
    names = [dequantize] if isinstance(dequantize, str) else dequantize
    return [instance(name, "a name in dequantize", str) for name in names]


def _device(device: Any, device_map: Any) -> torch.device:
    if device_map is not None:
        if device is not None:
            raise TypeError("device and device_map are both given; leave one out")
        device = device_map.get("") if isinstance(device_map, dict) and len(device_map) == 1 else device_map
        if isinstance(device, dict) or device in (None, "auto", "balanced", "balanced_low_0", "sequential"):
            raise ValueError(f"device_map is {device_map!r}; expected one device for the whole model, such as 'cuda'")
    return torch.device("cpu" if device is None else device)


def _config(folder: Folder, options: dict[str, Any]) -> Any:
    if folder.settings.text("model_type") not in transformers.CONFIG_MAPPING:
        raise unsupported(
            f"{folder.settings.describe('model_type')}, which transformers {transformers.__version__} does not have"
        )
    stored = transformers.AutoConfig.from_pretrained(folder.folder, trust_remote_code=False)
    if "torch_dtype" in options:
        raise TypeError("from_pretrained takes no torch_dtype; pass it as dtype")
    for key in options:
        if key != "attn_implementation" and (key == "quantization_config" or not hasattr(stored, key)):
            raise TypeError(f"from_pretrained takes no {key}; expected attn_implementation, or a key of the config")
    config = transformers.AutoConfig.from_pretrained(folder.folder, trust_remote_code=False, **options)
    remove_settings(config)
    return config


def _model_class(wanted: Any, config: Any) -> Any:
    """An Auto class cannot load a state_dict, but it can say which class does."""
    if wanted is None:
        named = getattr(transformers, (config.architectures or [""])[0], None)
        # Some configs name a class of another family, which AutoModelForCausalLM would not use either.
        wanted = named if getattr(named, "config_class", None) is type(config) else transformers.AutoModelForCausalLM
    if isinstance(wanted, type) and issubclass(wanted, transformers.PreTrainedModel):
        return wanted
    if not hasattr(wanted, "from_config"):
        raise TypeError(f"model_class is {wanted!r}; expected a model class of transformers, or an Auto class")
    with torch.device("meta"):
        return type(wanted.from_config(copy.deepcopy(config), trust_remote_code=False))


def _dtype(dtype: torch.dtype | str | None, config: Any, files: Files) -> Any:
    if dtype in (None, "auto"):
        kinds = (files.tensors.entry(name).kind for name in files.tensors if name.endswith("norm.weight"))
        dtype = config.dtype or {"BF16": "bfloat16", "F32": "float32"}.get(next(kinds, ""), "float16")
    if (name := str(dtype).removeprefix("torch.")) not in _DTYPES:
        raise ValueError(f"dtype is {dtype!r}; expected {' or '.join(_DTYPES)}")
    return _DTYPES[name]


def _expect_all(report: dict[str, Any], model: Any, folder: Folder, own_class: bool) -> None:
    """transformers only warns, and gives random values to the weights that it misses.

    A class that the caller chose may leave the checkpoint's head unused, and may have a new one to train.
    """
    body = {model.base_model_prefix, *dict(model.base_model.named_children())}
    for key, fault, heads_too in (
        ("missing_keys", "lacks {}, which {} needs", not own_class or model.can_generate()),
        ("unexpected_keys", "has {}, which {} does not use", not own_class),
    ):
        if names := sorted(name for name in report[key] if heads_too or name.partition(".")[0] in body):
            listed = names[0] + (f" and {len(names) - 1} other tensors" if names[1:] else "")
            raise Error(f"{folder.folder} {fault.format(listed, type(model).__name__)}")
