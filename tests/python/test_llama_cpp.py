"""Every matrix of the files that llama.cpp's quantizer makes, against the gguf package.

TW_LLAMA_MODEL may name a folder with a Llama model in safetensors, to take in place of the small random one.
"""

import collections
import json
import os
from pathlib import Path

import ml_dtypes  # noqa: F401 - It lets safetensors read BF16.
import numpy as np
import pytest

import tilewright as tw
from gguf_files import finish, gguf, llama_cpp, needs_llama_cpp
from reference import error

REAL = os.environ.get("TW_LLAMA_MODEL")
pytestmark = needs_llama_cpp

# A K-quant needs rows of a multiple of 256 columns, and llama.cpp falls back on another type for the rest.
WIDTHS = {"whole_blocks": 256, "fallbacks": 192}
TYPES = {
    "whole_blocks": {
        "Q4_K_M": {"Q4_K", "Q6_K"},
        "Q5_K_M": {"Q5_K", "Q6_K"},
        "Q4_0": {"Q4_0", "Q6_K"},
        "Q8_0": {"Q8_0"},
    },
    "fallbacks": {"Q4_K_M": {"Q5_0", "Q8_0"}, "Q5_K_M": {"Q5_1", "Q8_0"}, "Q4_0": {"Q4_0", "Q8_0"}, "Q8_0": {"Q8_0"}},
}


def random_model(width):
    rng = np.random.default_rng()
    config = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 4}
    config |= {"num_attention_heads": width // 32, "num_key_value_heads": 2}
    layer = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (64, width),
        "self_attn.v_proj": (64, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (3 * width, width),
        "mlp.up_proj": (3 * width, width),
        "mlp.down_proj": (width, 3 * width),
    }
    shapes = {f"model.layers.{i}.{name}": shape for i in range(4) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": (300, width), "lm_head": (300, width)}
    return config, {f"{name}.weight": 0.02 * rng.standard_t(5, shape) for name, shape in shapes.items()}


def stored_model(folder):
    from safetensors.numpy import load_file

    tensors = {name: array for file in folder.glob("*.safetensors") for name, array in load_file(file).items()}
    return json.loads((folder / "config.json").read_text()), tensors


@pytest.fixture(scope="module", params=["real"] if REAL else list(WIDTHS))
def model(request, tmp_path_factory):
    """Its name, its 16-bit GGUF file with as much as the quantizer reads, and the number of its matrices."""
    config, tensors = stored_model(Path(REAL)) if REAL else random_model(WIDTHS[request.param])
    path = tmp_path_factory.mktemp("gguf") / "f16.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(128)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in tensors.items():
        writer.add_tensor(names.get_name(name, [".weight"]), array.astype("f2" if array.ndim == 2 else "f4"))
    finish(writer)
    return request.param, path, sum(array.ndim == 2 for array in tensors.values())


def source_of(tensor):
    if tensor.tensor_type.name in ("F16", "F32"):
        return tw.Source.from_dense(tensor.data)
    return tw.Source.from_gguf(tensor.data, tensor.tensor_type.name, tensor.shape[::-1])


def values_of(*tensors):
    return np.concatenate([gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors])


@pytest.mark.parametrize("recipe", ["Q4_K_M", "Q5_K_M", "Q4_0", "Q8_0"])
def test_every_matrix_imports(model, recipe, rng, tmp_path):
    name, original, count = model
    path = tmp_path / "quantized.gguf"
    llama_cpp("quantize", original, path, recipe, 2)
    matrices = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 2}
    types = collections.Counter(tensor.tensor_type.name for tensor in matrices.values())
    print(f"{recipe}: {len(matrices)} matrices, {dict(types)}")
    assert len(matrices) == count
    assert REAL or set(types) == TYPES[name][recipe]

    for tensor in matrices.values():
        assert tw.Weight(source_of(tensor)).dequantize().tobytes() == values_of(tensor).tobytes(), tensor.name

    # In the last layer, V has more bits than Q and K.
    last = max(int(name.split(".")[1]) for name in matrices if name.startswith("blk."))
    qkv = [matrices[f"blk.{last}.attn_{part}.weight"] for part in "qkv"]
    weight = tw.Weight([source_of(tensor) for tensor in qkv])
    table, tokens = matrices["token_embd.weight"], rng.integers(0, 300, 5)
    x = tw.gather(tw.Weight(source_of(table)), tokens)
    assert np.array_equal(x, values_of(table)[tokens])
    assert error(tw.linear(x, weight), x.astype("f8") @ values_of(*qkv).T) < 1e-5
