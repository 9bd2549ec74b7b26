"""tilewright.transformers, against transformers on the weights that a checkpoint holds."""

import copy
import pickle
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from encoders import (
    encoded,
    fp8_blocks,
    fp8_whole,
    gptq8,
    modelopt_nvfp4,
    nf4,
    of_mixed_types,
    projections,
)
from models import (
    DOWN,
    TOKENS,
    awq_tensors,
    compressed,
    compressed_tensors,
    edit_json,
    load_tensors,
    logits_of,
    random_model,
    read_json,
    save_model,
    save_tensors,
    twm,
)
from pretrained import INT4, build, int4, logits, pair, plain, torch, transformers, twh
from reference import error, sparse

twt = pytest.importorskip("tilewright.torch")
DATA = Path(__file__).parent / "data"
FP8 = {"quant_method": "fp8"}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}


def packed_layers(model):
    return [name for name, module in model.named_modules() if isinstance(module, twt.Linear)]


def expect_same(folder, dense, device="cpu", **options):
    """Loaded, and once more after it has been saved."""
    model = twh.from_pretrained(folder, device, **options)
    got = logits(model)
    assert error(got, logits(plain(dense))) < 1e-4
    model.save_pretrained(saved := folder.with_name("saved"))
    assert error(logits(twh.from_pretrained(saved, device, **options)), got) < 1e-5
    return model


@pytest.mark.parametrize(
    ("settings", "encoder_of"),
    [
        (INT4, int4),
        ({"quant_method": "auto-round", "bits": 4, "group_size": 32}, int4),
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, partial(int4, pack=awq_tensors)),
        (compressed(group_size=32), partial(int4, pack=compressed_tensors)),
        ({"quant_method": "gptq", "bits": 8, "group_size": 64, "sym": True}, lambda _: gptq8),
        (FP8 | {"weight_block_size": [128, 128]}, lambda _: fp8_blocks),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, lambda _: modelopt_nvfp4),
        (NF4 | {"bnb_4bit_use_double_quant": True}, lambda _: partial(nf4, nested=True, storage="f2")),
    ],
)
def test_each_method_needs_no_other_package(tmp_path, rng, device, monkeypatch, settings, encoder_of):
    for package in ("auto_round", "awq", "bitsandbytes", "compressed_tensors", "gptqmodel", "optimum"):
        for name in {package, *(name for name in sys.modules if name.startswith(f"{package}."))}:
            monkeypatch.setitem(sys.modules, name, None)
    dense = random_model(tmp_path / "model", rng, "qwen2", "float32")
    model = expect_same(folder := encoded(dense, settings, projections(encoder_of(rng))), dense, device)
    assert type(model) is transformers.Qwen2ForCausalLM and len(packed_layers(model)) == 14
    assert not any("proj.weight" in name for name, _ in model.named_parameters())
    # What is saved is the checkpoint again, for any engine.
    assert read_json(tmp_path / "saved/config.json")["quantization_config"] == settings
    first, second = (twm.Checkpoint(one)._store._tensors for one in (folder, tmp_path / "saved"))
    assert set(first) == set(second)
    assert all(first.entry(name).load().tobytes() == second.entry(name).load().tobytes() for name in first)


@pytest.mark.parametrize("tied", [False, True])
def test_types_mix_and_the_ends_may_be_quantized(tmp_path, rng, tied):
    dense = random_model(tmp_path / "model", rng, dtype="float32", intermediate_size=256, tie_word_embeddings=tied)
    model = expect_same(of_mixed_types(dense, "NVFP4", "W8A8"), dense)
    assert len(packed_layers(model)) == 12 + (not tied)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    model.model.embed_tokens.weight.data[3, 4] += 1
    with pytest.raises(NotImplementedError, match=r"embed_tokens\.weight was dequantized .* and has changed"):
        model.save_pretrained(tmp_path / "changed")


def test_a_quantized_head_beside_a_tied_embedding(tmp_path, rng):
    folder, dense = pair(tmp_path, rng, encoder_of=lambda module: None if "embed" in module else int4(rng))
    edit_json(folder / "config.json", tie_word_embeddings=True)
    model = expect_same(folder, dense)
    model.tie_weights()
    assert "lm_head" in packed_layers(model)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", {}),
        ("gpt_oss", {}),
        ("gpt_oss", {"swiglu_alpha": 1.1}),
        ("deepseek_v3", {}),
        ("qwen3_5-experts", {"wrapped": True, "shared_expert_intermediate_size": 32}),
        ("olmoe", EXPERTS),
        ("olmoe", EXPERTS | {"hidden_act": "mish"}),  # The library has no such activation.
        (
            "nemotron_h",  # Its experts have no gate.
            {"layers_block_type": ["attention", "moe"], "n_routed_experts": 4, "head_dim": 16}
            | {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 32},
        ),
    ],
)
def test_experts(tmp_path, rng, device, family, settings):
    def encoder_of(module):
        return None if "q_b_proj" in module or "visual" in module else projections(int4(rng))(module)

    model = expect_same(*pair(tmp_path, rng, family, encoder_of, **settings), device)
    assert model.config.get_text_config()._experts_implementation == "tilewright"
    assert not any(".experts." in name for name, _ in model.named_parameters())
    wanted = logits(model)
    assert error(model(torch.tensor([TOKENS], device=device)).logits[0].detach().cpu().numpy(), wanted) < 1e-5
    model.dequantize().save_pretrained(tmp_path / "dense")
    assert error(logits(plain(tmp_path / "dense")), wanted) < 1e-4 and not packed_layers(model)


def test_stacks_of_fp8_beside_dense_ones(tmp_path, rng):
    reference = build(dense := tmp_path / "model", rng, "qwen3_moe")
    packed = {name: tensor.numpy() for name, tensor in reference.state_dict().items()}
    for name in [name for name in packed if name.endswith("_proj") and ".1." in name]:
        parts, weights = zip(*map(fp8_blocks, packed[name]), strict=True)
        packed[name][...] = weights  # The model's own memory.
        packed[name], packed[f"{name}_scale_inv"] = (np.stack([each[key] for each in parts]) for key in parts[0])
    reference.save_pretrained(dense)
    config = read_json(dense / "config.json") | {"quantization_config": FP8}
    model = expect_same(save_model(tmp_path / "packed", config, packed), dense)
    assert [hasattr(layer.mlp.experts, "packed") for layer in model.model.layers] == [False, True]


def test_granites_experts_one_by_one(tmp_path, rng):
    """transformers knows only its stacks, under other names."""
    build(dense := tmp_path / "model", rng, "granitemoe")
    exact, packed = load_tensors(dense), load_tensors(dense)
    for name in [name for name in exact if name.endswith("put_linear.weight")]:
        block, kinds = name.rsplit(".", 2)[0], ("gate", "up") if "input" in name else ("down",)
        del packed[name]
        for index, expert in enumerate(exact[name]):
            for kind, matrix in zip(kinds, np.split(expert, len(kinds)), strict=True):
                parts, matrix[...] = int4(rng)(matrix)
                packed |= {f"{block}.experts.{index}.{kind}_proj.{part}": tensor for part, tensor in parts.items()}
    save_tensors(dense / "model.safetensors", exact)
    config = read_json(dense / "config.json") | {"quantization_config": INT4}
    expect_same(save_model(tmp_path / "packed", config, packed), dense)


@pytest.mark.parametrize(
    ("family", "settings", "layers"),
    [("gpt_neox", {}, 9), ("opt", {"ffn_dim": 96}, 12), ("falcon", {}, 8), ("gemma3", {"wrapped": True}, 20)],
)
def test_other_architectures_with_every_matrix_quantized(tmp_path, rng, family, settings, layers):
    build(dense := tmp_path / "model", rng, family, **settings)
    assert len(packed_layers(expect_same(encoded(dense, FP8, lambda _: fp8_whole), dense))) >= layers


def test_a_matrix_without_a_linear_layer_is_dequantized_and_reported(tmp_path, rng, caplog):
    build(dense := tmp_path / "model", rng, "granitemoe")
    expect_same(encoded(dense, FP8, lambda module: fp8_whole if "router" in module else None), dense)
    assert "no plain nn.Linear for them: model.layers.*.block_sparse_moe.router.layer" in caplog.text


def test_a_layer_whose_weight_is_read_can_be_dequantized(tmp_path, rng):
    build(dense := tmp_path / "model", rng, "mamba")
    folder = encoded(dense, FP8, projections(fp8_whole))
    with pytest.raises((AttributeError, TypeError), match=r"name that layer in from_pretrained\(\.\.\., dequantize="):
        logits(twh.from_pretrained(folder))
    assert len(packed_layers(expect_same(folder, dense, dequantize="dt_proj"))) == 6


def test_a_quantizers_biases_own_files_and_cache_scales(tmp_path, rng):
    dense = random_model(tmp_path / "model", rng, dtype="float32", mlp_bias=True)
    more = {f"model.layers.{i}.self_attn.{n}_proj.{n}_scale": np.ones(1, "f4") for i in (0, 1) for n in "kv"}
    folder = encoded(
        dense, None, projections(fp8_whole), more | {"model.layers.0.self_attn.o_proj.bias": np.zeros(128, "f2")}
    )
    (folder / "hf_quant_config.json").write_text(
        '{"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}'
    )
    (folder / "model.safetensors").rename(folder / "another-name.safetensors")
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.5}')
    edit_json(folder / "config.json", mlp_bias=False)
    assert expect_same(folder, dense).generation_config.repetition_penalty == 1.5
    assert set(twm.Checkpoint(tmp_path / "saved")._store._tensors) > set(more)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_models_keep_their_streams(tmp_path, device, version):
    recorded = read_json(DATA / f"model_v{version}/logits.json")
    twh.from_pretrained(DATA / f"model_v{version}", dtype="float32").save_pretrained(tmp_path)
    got = logits(twh.from_pretrained(tmp_path, device), recorded["tokens"])
    assert error(got[-4:], np.array(recorded["with_ortho"])) < 1e-4


def test_our_own_model_with_streams_and_smoothing(tmp_path, rng, device):
    original = random_model(tmp_path / "original", rng, num_hidden_layers=1)
    recipe = twm.Recipe("rtn", ortho_density=0.01, ortho_selection="outliers", smoothing=0.5)
    twm.quantize(original, folder := tmp_path / "own", recipe, [TOKENS], device="cpu")
    wanted = logits_of(folder, TOKENS, dtype="float32")
    assert error(logits(twh.from_pretrained(folder, device, dtype=torch.float32)), wanted) < 1e-4
    model = twh.from_pretrained(folder, device_map={"": device})
    assert model.dtype == torch.bfloat16 and error(logits(model), wanted) < 0.03
    assert 0 < error(logits(twh.from_pretrained(folder, device, compute="a8")), logits(model)) < 0.08
    model.save_pretrained(saved := tmp_path / "saved")
    assert np.array_equal(logits_of(saved, TOKENS, dtype="float32"), wanted)
    shutil.rmtree(saved / "tilewright")
    with pytest.raises(tw.Error, match="is missing, and with it the model's Ortho streams"):
        twh.from_pretrained(saved)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_generate_with_a_padded_batch(tmp_path, rng, device, family):
    folder, dense = pair(tmp_path, rng, family)
    ids = torch.tensor([TOKENS[:6], [0, 0, 0, *TOKENS[6:9]]])
    options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    wanted = plain(dense).generate(ids, attention_mask=ids != 0, **options)
    got = (
        twh.from_pretrained(folder).to(device).generate(ids.to(device), attention_mask=(ids != 0).to(device), **options)
    )
    assert torch.equal(got.sequences.cpu(), wanted.sequences)
    assert error(torch.stack(got.logits).cpu().numpy(), torch.stack(wanted.logits).numpy()) < 1e-4


def test_it_compiles_whole(tmp_path, rng, device):
    model = twh.from_pretrained(pair(tmp_path, rng, "mixtral", num_hidden_layers=1)[0], device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    assert error(logits(compiled), logits(model)) < 1e-5


def test_saving_over_other_models_and_itself(tmp_path, rng):
    folder, _ = pair(tmp_path, rng, "mixtral")
    model, target = twh.from_pretrained(folder), Path(shutil.copytree(DATA / "model_v2", tmp_path / "target"))
    model.model.norm.weight.data *= 2
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    wanted = logits(model)
    model.save_pretrained(target, is_main_process=False)
    assert twm.Checkpoint(target).corrected
    for own, place, size in (
        (model, folder, "1GB"),
        (copy.deepcopy(model), target, "40KB"),
        (pickle.loads(pickle.dumps(model)), target, "1GB"),
    ):
        own.save_pretrained(place, max_shard_size=size, state_dict=own.state_dict())
        assert error(logits(twh.from_pretrained(place)), wanted) < 1e-5
        assert error(logits_of(place, TOKENS), wanted) < 1e-4


def test_a_changed_layer_is_not_saved_as_it_was(tmp_path, rng):
    folder, _ = pair(tmp_path, rng)
    other = twh.from_pretrained(pair(tmp_path / "other", rng)[0])
    for change in (
        lambda model: setattr(model.get_submodule(DOWN), "ortho", sparse(rng, (64, 96))[0]),
        lambda model: model.load_state_dict(other.state_dict()),
        lambda model: model.model.layers.pop(0),
        twt.quantize_model,
    ):
        change(model := twh.from_pretrained(folder))
        with pytest.raises(NotImplementedError, match="has been changed, moved or wrapped"):
            model.save_pretrained(tmp_path / "new")
    with pytest.raises(NotImplementedError, match="only whole"):
        other.model.save_pretrained(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_another_head_and_other_settings(tmp_path, rng):
    folder, dense = pair(tmp_path, rng)
    maker, ids = transformers.AutoModelForSequenceClassification, torch.tensor([TOKENS])
    model = twh.from_pretrained(folder, model_class=maker, num_labels=3, attn_implementation="eager")
    assert model(ids).logits.shape == (1, 3) and model.config._attn_implementation == "eager"
    assert torch.allclose(model.model(ids)[0], plain(dense).model(ids)[0], atol=1e-4)
    with pytest.raises(tw.Error, match=r"lacks layers\.2\..* which LlamaModel needs"):
        twh.from_pretrained(folder, model_class=transformers.AutoModel, num_hidden_layers=3)
    model.save_pretrained(tmp_path / "classifier")
    assert torch.allclose(twh.from_pretrained(tmp_path / "classifier")(ids).logits, model(ids).logits, atol=1e-6)
    with pytest.raises(tw.Error, match=r"lacks lm_head\.weight"):
        twh.from_pretrained(tmp_path / "classifier", model_class=transformers.AutoModelForCausalLM)


def test_other_models_are_left_alone(tmp_path, rng):
    folder, dense = pair(tmp_path, rng, "mixtral")
    twh.from_pretrained(folder)
    registry = transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING
    assert [name for name, kind in registry.items() if kind.__module__.startswith("tilewright")] == ["tilewright"]
    for model in (transformers.AutoModelForCausalLM.from_pretrained(dense), twh.from_pretrained(dense)):
        assert model.config._experts_implementation != "tilewright" and not hasattr(model, "hf_quantizer")
        model.save_pretrained(tmp_path / "saved")
        assert error(logits(plain(tmp_path / "saved")), logits(model)) < 1e-5


def test_faults_are_named(tmp_path, rng):
    folder, dense = pair(tmp_path, rng)
    with pytest.raises(ValueError, match=r"compute is 'a8', but .* has no quantized weights"):
        twh.from_pretrained(dense, compute="a8", dequantize=None)
    for kind, words, options in [
        (TypeError, "no torch_dtype; pass it as dtype", {"torch_dtype": torch.float16}),
        (TypeError, "dequantize is True; expected names", {"dequantize": True}),
        (TypeError, "takes no cache_dir", {"cache_dir": tmp_path}),
        (TypeError, "takes no quantization_config", {"quantization_config": {}}),
        (ValueError, "device_map is 'auto'", {"device_map": "auto"}),
        (ValueError, "dtype is torch.float64", {"dtype": torch.float64}),
        (ValueError, "compute is 'int8'", {"compute": "int8"}),
        (ValueError, "dequantize has 'proj'", {"dequantize": ["proj"]}),
        (tw.Error, r"holds \(64, 96\) weights; the config calls for \(64, 128\)", {"intermediate_size": 128}),
        (tw.Error, r"has model\.layers\.1\..* which LlamaForCausalLM does not use", {"num_hidden_layers": 1}),
    ]:
        with pytest.raises(kind, match=words):
            twh.from_pretrained(folder, **options)
    tensors, config = load_tensors(folder), read_json(folder / "config.json")
    for words, lost, added, settings in [
        (r"lacks model\.norm\.weight", "model.norm", {}, {}),
        (f"lacks {DOWN}.weight", DOWN, {}, {}),
        (f"{DOWN}.scales is missing", f"{DOWN}.scales", {}, {}),
        (f"has {DOWN}.rotation", "-", {f"{DOWN}.rotation": np.ones(4, "f4")}, {}),
        ("rotation is .*not supported", "-", {}, {"quantization_config": INT4 | {"rotation": "hadamard"}}),
        ("its settings are missing", "-", {}, {"quantization_config": None}),
        ('model_type is "novel", which transformers', "-", {}, {"model_type": "novel"}),
    ]:
        save_model(folder, config | settings, {n: t for n, t in tensors.items() if not n.startswith(lost)} | added)
        with pytest.raises(tw.Error, match=words):
            twh.from_pretrained(folder)
