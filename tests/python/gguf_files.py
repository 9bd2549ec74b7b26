"""Writes a model's folder as a GGUF file, the way llama.cpp's converter does, and runs llama.cpp's programs on it.

TW_LLAMA_QUANTIZE names llama-quantize, unless it is on the PATH. The other programs lie beside it.
"""

import collections
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from models import load_tensors, read_json

gguf = pytest.importorskip("gguf")

QUANTIZE = os.environ.get("TW_LLAMA_QUANTIZE") or shutil.which("llama-quantize")
needs_llama_cpp = pytest.mark.skipif(not QUANTIZE, reason="llama.cpp is not installed")
ARCHITECTURES = {"mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3", "gpt_oss": "gpt-oss"}
# By the key of a config, the writer's method.
KEYS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "head_count",
    "num_key_value_heads": "head_count_kv",
    "rms_norm_eps": "layer_norm_rms_eps",
    "sliding_window": "sliding_window",
    "num_local_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "attention_multiplier": "attention_scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
}


def llama_cpp(program, *arguments):
    command = [Path(QUANTIZE).with_name(f"llama-{program}"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return result


class Scored(NamedTuple):
    tokens: np.ndarray  # [chunks, context]
    log_probabilities: np.ndarray  # After each token of a chunk's second half but the last. The least are clipped.
    log: str


def llama_cpp_scores(path, text, context, chunks):
    saved = path.with_suffix(".logits")
    options = ["-c", context, "-b", context, "--chunks", chunks, "-t", 1, "--no-escape", "--no-warmup", "-fit", "off"]
    result = llama_cpp("perplexity", "-m", path, "-f", text, "--save-all-logits", saved, *options)
    data = saved.read_bytes()
    context, vocabulary, chunks = map(int, np.frombuffer(data, "i4", 3, 8))
    tokens = np.frombuffer(data, "i4", chunks * context, 20).reshape(chunks, context)
    row = np.dtype([("scale", "f4"), ("least", "f4"), ("steps", "u2", vocabulary + vocabulary % 2)])
    rows = np.frombuffer(data, row, offset=20 + tokens.nbytes).reshape(chunks, -1)
    values = rows["least"][..., None] + rows["scale"][..., None] * rows["steps"][..., :vocabulary]
    return Scored(tokens, values, result.stdout)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer, folder, size, pre):
    """That of a byte-level tokenizer.json."""
    description = read_json(folder / "tokenizer.json")
    texts = {index: text for text, index in description["model"]["vocab"].items()}
    types = dict.fromkeys(texts, gguf.TokenType.NORMAL)
    for token in description["added_tokens"]:
        texts[token["id"]] = token["content"]
        types[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    if not description["model"]["merges"]:  # A file cannot hold an empty list. No UTF-8 text has these bytes.
        texts[size - 1] = "ÿÿ"
        writer.add_token_merges(["ÿ ÿ"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in range(size)])
    writer.add_token_types([types.get(index, gguf.TokenType.UNUSED) for index in range(size)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_rope(writer, config, size):
    rope = config.get("rope_parameters") or {"rope_type": "default", "rope_theta": config.get("rope_theta", 1e4)}
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        turns = rope["original_max_position_embeddings"] / 2 / np.pi / rope["rope_theta"] ** np.arange(0, 1, 2 / size)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        writer.add_tensor("rope_freqs.weight", (1 / (kept + (1 - kept) / rope["factor"])).astype("f4"))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _stacked(tensors):
    """With the experts in three stacks a layer, under names that the gguf package knows."""
    result, experts = {}, collections.defaultdict(dict)
    for name, array in tensors.items():
        stem = "".join(re.findall(r"^model\.layers\.\d+\.", name)) + "mlp.experts."
        kind = "bias" if name.endswith("bias") else "weight"
        if one := re.search(r"experts\.(\d+)\.(\w+)", name):
            part = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}.get(one[2], one[2])
            experts[f"{stem}{part}.weight"][int(one[1])] = array
        elif "input_linear" in name:
            result[f"{stem}gate_proj.weight"], result[f"{stem}up_proj.weight"] = np.split(array, 2, axis=1)
        elif "gate_up_proj" in name:  # gpt-oss.
            rows = np.moveaxis(array, -1, 1)
            result[f"{stem}gate_proj.{kind}"], result[f"{stem}up_proj.{kind}"] = rows[:, 0::2], rows[:, 1::2]
        elif "experts.down_proj" in name:
            result[f"{stem}down_proj.{kind}"] = np.moveaxis(array, -1, 1)
        else:
            result[name.replace("sinks", "sinks.weight")] = array
    return result | {name: np.stack([each[i] for i in range(len(each))]) for name, each in experts.items()}


def convert(folder, path, pre="gpt-2", matrices="f4", **splitting):
    config = {"rms_norm_eps": 1e-6} | read_json(folder / "config.json")
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    for key, method in KEYS.items():
        if config.get(key):
            getattr(writer, f"add_{method}")(config[key])
    if architecture == "gpt-oss":
        writer.add_expert_feed_forward_length(config["intermediate_size"])
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_key_length(size)
    writer.add_value_length(size)
    _add_rope(writer, config, size)
    add_vocabulary(writer, folder, config["vocab_size"], pre)

    own = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(own, config["num_hidden_layers"])
    for name, given in _stacked(load_tensors(folder)).items():
        array = given.astype(matrices if given.ndim > 1 and not re.search(r"bias|router|\.gate\.", name) else "f4")
        if architecture in ("llama", "granitemoe") and re.search("[qk]_proj", name):
            array = array.reshape(-1, 2, size // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        known = re.sub(r"model\.(layers.\d+).mlp.experts.(\w+)", _mixtral_name, name) if own.name == "LLAMA" else name
        writer.add_tensor(names.get_name(known, [".weight", ".bias"]), np.ascontiguousarray(array))
    finish(writer)
    return path


def _mixtral_name(found):
    return f"{found[1]}.feed_forward.experts.w{['gate_proj', 'down_proj', 'up_proj'].index(found[2]) + 1}"


def rewrite(path, target, keys=None, tensors=None):
    """A copy with other keys and tensors. A value of ... removes one. A tensor is an array, or (bytes, type)."""
    reader = gguf.GGUFReader(path)
    values = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    values |= keys or {}
    writer = gguf.GGUFWriter(target, values.pop("general.architecture"))
    for key, value in values.items():
        if value is not ...:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    arrays = {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors} | (tensors or {})
    for name, given in arrays.items():
        if given is not ...:
            array, kind = given if isinstance(given, tuple) else (given, None)
            writer.add_tensor(name, array, raw_dtype=kind)
    finish(writer)
    return target
