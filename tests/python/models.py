"""Small random models as files, and what compares their logits. Importing it skips a test that lacks the extra."""

import json
import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from reference import Layer, pack_nibbles

twm = pytest.importorskip("tilewright.model", exc_type=ImportError)
safetensors = pytest.importorskip("safetensors.numpy")
tokenizers = pytest.importorskip("tokenizers")

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": 272,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
PROSE = (
    "The harbour town woke early, because the boats went out before the tide turned. By six the market was full of "
    "people who had come to buy fish, bread and coffee, and who stayed to talk about the weather. Nobody could "
    "remember a colder spring. The old lighthouse keeper, who had written down the temperature every morning for "
    "forty years, said that it had been worse in 1987, but few of them believed him. In the afternoon the children "
    "came home from school along the sea wall, counting the ships on the horizon and arguing about where they were "
    "going. When the sun went down, the wind dropped, and the whole bay lay as still as a sheet of glass."
)
AWKWARD = "{0} %s {{ 7 * 7 }} $(ls) </s><s> Größe 日本"
TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.role }}:{{ m.content }}</s>{% endfor %}{{ bos_token }}"
TOKENS = list(range(5, 25))
DOWN = "model.layers.1.mlp.down_proj"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}


def read_json(path):
    return json.loads(path.read_bytes())


def edit_json(path, **changes):
    """A value of ... removes its key."""
    path.write_text(json.dumps({key: v for key, v in (read_json(path) | changes).items() if v is not ...}))


def load_tensors(folder):
    return {name: t for path in folder.glob("*.safetensors") for name, t in safetensors.load_file(path).items()}


def save_tensors(path, tensors):
    safetensors.save_file({name: np.ascontiguousarray(t) for name, t in tensors.items()}, path, {"format": "pt"})


def save_model(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_tensors(folder / "model.safetensors", tensors)
    return folder


def random_model(folder, rng, family="llama", dtype="bfloat16", **settings):
    config = {"model_type": family, "architectures": [f"{family.title()}ForCausalLM"], **SIZES, **settings}
    hidden, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    size = config.get("head_dim", hidden // config["num_attention_heads"])
    q, kv = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    shapes = {"self_attn.q": (q, hidden), "self_attn.k": (kv, hidden), "self_attn.v": (kv, hidden)}
    biased = {*shapes} if family == "qwen2" else {*shapes, "self_attn.o"} if config.get("attention_bias") else set()
    biased |= {"mlp.gate", "mlp.up", "mlp.down"} if config.get("mlp_bias") else set()
    shapes |= {"self_attn.o": (hidden, q), "mlp.gate": (inner, hidden), "mlp.up": (inner, hidden)}
    shapes |= {"mlp.down": (hidden, inner)}
    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    norms |= {"self_attn.q_norm": size, "self_attn.k_norm": size} if family == "qwen3" else {}

    ends = ["model.embed_tokens"] + ([] if config.get("tie_word_embeddings") else ["lm_head"])
    tensors = {f"{name}.weight": rng.normal(0, 1.5 * hidden**-0.5, (vocabulary, hidden)) for name in ends}
    tensors["model.norm.weight"] = rng.uniform(0.5, 1.5, hidden)
    for prefix in (f"model.layers.{index}." for index in range(config["num_hidden_layers"])):
        tensors |= {f"{prefix}{name}_proj.weight": rng.normal(0, k**-0.5, (n, k)) for name, (n, k) in shapes.items()}
        tensors |= {f"{prefix}{name}_proj.bias": rng.normal(0, 0.2, shapes[name][0]) for name in sorted(biased)}
        tensors |= {f"{prefix}{name}.weight": rng.uniform(0.5, 1.5, count) for name, count in norms.items()}
    return save_model(folder, config, {name: t.astype(getattr(ml_dtypes, dtype, dtype)) for name, t in tensors.items()})


def add_tokenizer(folder):
    """A token for each byte, after <s> and </s>."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {text: index for index, text in enumerate(["<s>", "</s>", *sorted(byte_level.alphabet())])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.enable_truncation(8)  # As some published files have it.
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "chat_template": TEMPLATE, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def logits_of(folder, tokens, device="cpu", **options):
    return np.concatenate(list(twm.Model(folder, device, **options).score(tokens)))


def compressed(group=None, **weights):
    weights = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": 64, **weights}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights, **(group or {})}}
    return {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups}


def gptq_tensors(layer, groups, less=1):
    packed = {"qweight": pack_nibbles(layer.codes).T, "qzeros": pack_nibbles(layer.zeros.T - less)}
    return packed | {"scales": layer.scales.T, "g_idx": groups.astype("i4")}


def awq_tensors(layer, _):
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    packed = {"qweight": pack_nibbles(layer.codes.T, order), "qzeros": pack_nibbles(layer.zeros.T, order)}
    return packed | {"scales": layer.scales.T}


def compressed_tensors(layer, groups):
    packed = {"weight_packed": pack_nibbles(layer.codes), "weight_zero_point": pack_nibbles(layer.zeros.T).T}
    shape = np.array(layer.codes.shape)
    return packed | {"weight_scale": layer.scales, "weight_shape": shape, "weight_g_idx": groups.astype("i4")}


def twins(tmp_path, rng, pack, settings, group_of=lambda module: 64, shuffled=False):
    """A 4-bit checkpoint, and the logits of a dense one with the same weights. No group size leaves a module dense."""
    dense = random_model(tmp_path / "dense", rng, "qwen2", "float32")
    exact, packed = load_tensors(dense), load_tensors(dense)
    for name in sorted(exact):
        module = name.removesuffix(".weight")
        if module.endswith("_proj") or (module == "lm_head" and settings.get("lm_head")):
            (n, k), size = exact[name].shape, group_of(module)
            if size:
                layer, groups = Layer(rng, n, k, size), (rng.permutation(k) if shuffled else np.arange(k)) // size
                exact[name] = layer.weights(groups).astype("f4")
                packed |= {f"{module}.{part}": tensor for part, tensor in pack(layer, groups).items()}
                del packed[name]
    save_tensors(dense / "model.safetensors", exact)
    config = read_json(dense / "config.json") | {"quantization_config": settings}
    return save_model(tmp_path / "packed", config, packed), logits_of(dense, TOKENS)


def refused(folder, words):
    with pytest.raises(tw.Error, match=words):
        twm.Model(folder, "cpu")


def unsupported_settings(folder, settings, words):
    edit_json(folder / "config.json", quantization_config=settings)
    with pytest.raises(tw.Error, match=re.escape(words)) as caught:
        twm.Checkpoint(folder)
    assert caught.value.status == tw.abi.ERROR_UNSUPPORTED


def decoded_logits(model, tokens, prompt):
    """Those after the prompt's prefill, and after each further token's decode step."""
    model.reset()
    rows = []
    for part in [tokens[:prompt], *np.reshape(tokens[prompt:], (-1, 1))]:
        likeliest = model.feed(part)
        rows.append(model.logits())
        assert likeliest == rows[-1].argmax()
    return np.array(rows)


def with_swiglu_limit(model):
    """transformers 5.17 clamps gpt-oss's experts at 7, whatever the config says."""
    for module in model.modules():
        if type(module).__name__ == "GptOssExperts":
            module.limit = getattr(model.config, "swiglu_limit", module.limit)
    return model


def transformers_model(folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return with_swiglu_limit(model)


def transformers_logits(folder, tokens):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return transformers_model(folder)(torch.tensor(tokens)[None]).logits[0].numpy()


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def mean_kl(wanted, got):
    assert wanted.shape == got.shape
    p, q = log_softmax(wanted), log_softmax(got)
    return (np.exp(p) * (p - q)).sum(-1).mean()


def real_model():
    try:
        return twm.Checkpoint(REAL)
    except Exception as problem:
        if "cannot be fetched" not in str(problem):
            raise
        pytest.skip(f"{REAL} cannot be downloaded")
