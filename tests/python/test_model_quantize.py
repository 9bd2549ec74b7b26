"""Quantizing a model, and the files that it is saved in."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from models import (
    edit_json,
    load_tensors,
    logits_of,
    mean_kl,
    random_model,
    read_json,
    save_tensors,
    transformers_logits,
    transformers_model,
    twm,
)
from reference import error

STORED = Path(__file__).parent / "data" / "model_v1"
TOKENS = list(range(1, 60))


@pytest.fixture
def original(tmp_path, rng):
    return random_model(tmp_path / "original", rng, "qwen2")


@pytest.fixture
def text(rng):
    return rng.integers(272, size=(3, 530))


def matrices(folder):
    checkpoint = twm.Checkpoint(folder)
    layers = map(checkpoint._layer, range(checkpoint.config.layers))
    return {layer.prefix + name: matrix for layer in layers for name, matrix in layer.matrices.items()}


def with_loud_columns(folder):
    """The same function, in which a few inputs of each product are 64 times as large."""
    tensors = load_tensors(folder)
    for name, tensor in tensors.items():
        if "layernorm" in name or "v_proj" in name or "up_proj" in name:
            tensor[::32] *= 64
        if name.endswith("_proj.weight"):
            tensor[:, ::32] /= 64
    save_tensors(folder / "model.safetensors", tensors)


def test_gptq_beats_rounding_and_ortho_adds_to_both(tmp_path, original, text, rng):
    tokens = rng.integers(272, size=500)
    wanted, losses = logits_of(original, tokens), {}
    # So small a model's loss varies by a tenth from one rounding to another, which would hide a sparser stream's gain.
    for method, density, selection in [
        *((method, 0, "residuals") for method in ("rtn", "gptq")),
        *((method, 0.2, selection) for method in ("rtn", "gptq") for selection in ("residuals", "outliers")),
    ]:
        folder = tmp_path / f"{method}-{density}-{selection}"
        twm.quantize(original, folder, twm.Recipe(method, 64, False, density, selection), text, device="cpu")
        losses[folder.name] = loss = mean_kl(wanted, logits_of(folder, tokens))
        if density:
            assert loss < 0.75 * losses[f"{method}-0-residuals"]
            assert loss < 0.75 * mean_kl(wanted, logits_of(folder, tokens, ortho_alpha=0))
    assert losses["gptq-0-residuals"] < 0.9 * losses["rtn-0-residuals"]


@pytest.mark.parametrize(("bits", "size", "has_streams"), [(4.2, None, False), (4.6, 64, True), (4.63, 32, False)])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_recipe_by_its_bits(tmp_path, original, text, bits, size, has_streams, calibrated):
    asked, own = twm.Recipe(bits=bits + 0.25 * has_streams, group_size=size if has_streams else None), text[:1, :200]
    recipe = twm.quantize(original, tmp_path / "saved", asked, own if calibrated else None, device="cpu")
    assert (recipe.group_size, recipe.ortho_density > 0, recipe.smoothing) == (size, has_streams, 0.5 * calibrated)
    assert asked.bits - 0.03 < twm.Model(tmp_path / "saved", "cpu").bits_per_weight <= asked.bits
    assert twm.quantize(original, tmp_path / "again", recipe, own if calibrated else None, device="cpu") == recipe


def test_the_entries_go_where_rounding_does_harm(tmp_path, original, text):
    tensors = load_tensors(original)
    tensors["model.layers.0.self_attn.o_proj.weight"] /= 1024
    save_tensors(original / "model.safetensors", tensors)
    twm.quantize(original, tmp_path / "saved", twm.Recipe(group_size=64, bits=4.85), text[:1], device="cpu")
    streams = {name: matrix.ortho for name, matrix in matrices(tmp_path / "saved").items()}
    assert streams["model.layers.0.self_attn.v_proj"] is None
    assert len(streams["model.layers.1.self_attn.v_proj"][1]) > 10


@pytest.mark.parametrize("tied", [False, True])
def test_the_ends_in_eight_bits(tmp_path, rng, tied):
    original = random_model(tmp_path / "original", rng, tie_word_embeddings=tied)
    text, usual, saved = rng.integers(272, size=(1, 100)), tmp_path / "usual", tmp_path / "saved"
    twm.quantize(original, usual)
    twm.quantize(original, saved, twm.Recipe(int8_ends=True))
    assert [t.dtype for t in load_tensors(saved).values() if t.shape == (272, 128)] == ["int8"] * (2 - tied)
    assert twm.Model(saved, "cpu").dtype == "bfloat16"
    assert twm.Checkpoint(saved)._device_bytes("bfloat16") < twm.Checkpoint(usual)._device_bytes("bfloat16") - 30_000
    ours = logits_of(saved, TOKENS, dtype="float32")
    assert 1e-4 < error(ours, logits_of(usual, TOKENS, dtype="float32")) < 0.04
    twm.quantize(original, tmp_path / "gptq", twm.Recipe(int8_ends=True), text, device="cpu")
    assert mean_kl(logits_of(original, text[0]), logits_of(tmp_path / "gptq", text[0])) < 0.1
    pytest.importorskip("compressed_tensors")
    assert error(transformers_logits(saved, TOKENS), ours) < 1e-4


def test_rounding_without_text_is_the_quantizers(tmp_path, original):
    twm.quantize(original, tmp_path / "saved", twm.Recipe(group_size=32, ortho_density=0.01))
    exact = load_tensors(original)
    for name, matrix in matrices(tmp_path / "saved").items():
        weight = tw.quantize(exact[f"{name}.weight"], 32, 0.01, scale_dtype="bfloat16")
        exact[f"{name}.weight"] = weight.dequantize()
        assert np.array_equal(tw.Weight(matrix.base).dequantize(), weight.dequantize(ortho_alpha=0))
    save_tensors(original / "model.safetensors", exact)
    assert error(*(logits_of(folder, TOKENS, dtype="float32") for folder in (tmp_path / "saved", original))) < 1e-5
    bits = [twm.Model(tmp_path / "saved", "cpu", ortho_alpha=alpha).bits_per_weight for alpha in (0, 1)]
    assert bits == [4 + 20 / 32, pytest.approx(4 + 20 / 32 + 0.01 * 32 + 32 * 903 / 122880, abs=0.01)]


def test_the_output_stands_alone(tmp_path, original):
    companions = ["LICENCE", "license.txt", "MODEL_LICENSE", "COPYING", "additional_chat_templates/tools.jinja"]
    (original / "additional_chat_templates").mkdir()
    for name in companions:
        (original / name).write_text(name)
    (original / "model.safetensors").rename(original / "own.safetensors")
    (original / "model.safetensors").write_text("Not the file that the config names.")
    edit_json(original / "config.json", transformers_weights="own.safetensors")
    twm.quantize(original, tmp_path / "saved")
    assert [(tmp_path / "saved" / name).read_text() for name in companions] == companions
    assert np.isfinite(logits_of(tmp_path / "saved", TOKENS)).all()


def test_private_files_are_not_passed_on(tmp_path, original):
    private = ["license_server_key.txt", "LICENSE.key", "my-license.json", "notice_to_self.md"]
    public = ["LICENSE-APACHE-2.0.txt", "NOTICE", "THIRD_PARTY_NOTICES.md", "USE_POLICY.md"]
    for name in (*private, *public, "notes.txt", "../secret"):
        (original / name).write_text("text")
    (original / "LICENSE").symlink_to(tmp_path / "secret")
    (original / "COPYING").symlink_to("NOTICE")
    with pytest.warns(UserWarning, match="not copied") as caught:
        twm.quantize(original, tmp_path / "saved")
    assert str(sorted([*private, "LICENSE"])) in str(caught[0].message)
    own = {"config.json", "model.safetensors", "tilewright"}
    assert {path.name for path in (tmp_path / "saved").iterdir()} == {*own, *public, "COPYING"}


@pytest.mark.parametrize(("link", "target"), [("merges.txt", "other/a.jinja"), ("additional_chat_templates", "other")])
def test_a_link_out_of_the_model_is_not_followed(tmp_path, original, link, target):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/a.jinja").write_text("secret")
    (original / link).symlink_to(tmp_path / target)
    with pytest.raises(tw.Error, match=f"{link}.* leads outside the model"):
        twm.quantize(original, tmp_path / "saved")
    assert not list(tmp_path.glob("*saved*"))


def test_each_matrix_gets_its_own_group_size(tmp_path, rng):
    original = random_model(tmp_path / "original", rng, intermediate_size=171, head_dim=24)
    saved = tmp_path / "saved"
    assert twm.quantize(original, saved).group_size is None
    exact = load_tensors(original)
    for name, matrix in matrices(saved).items():
        size = {"o_proj": 32, "down_proj": -1}.get(name.rpartition(".")[2], 128)
        assert matrix.base.group_size == size
        exact[f"{name}.weight"] = tw.quantize(exact[f"{name}.weight"], size, scale_dtype="bfloat16").dequantize()
    save_tensors(original / "model.safetensors", exact)
    wanted = logits_of(original, TOKENS, dtype="float32")
    assert error(logits_of(saved, TOKENS, dtype="float32"), wanted) < 1e-5
    assert twm.quantize(random_model(tmp_path / "even", rng, intermediate_size=256), tmp_path / "x").group_size == 128
    pytest.importorskip("compressed_tensors")
    assert error(transformers_logits(saved, TOKENS), wanted) < 1e-4


def test_smoothing_helps_mode_a8(tmp_path, original, text):
    with_loud_columns(original)
    losses = []
    for strength in (0, 0.5):
        twm.quantize(original, folder := tmp_path / str(strength), twm.Recipe(smoothing=strength), text, device="cpu")
        losses.append(mean_kl(logits_of(folder, TOKENS), logits_of(folder, TOKENS, compute="a8")))
    assert 0 < losses[1] < losses[0] / 5


@pytest.mark.parametrize("strength", [0, 0.5])
def test_a_smoothed_model_is_fitted_as_it_runs_in_a8(tmp_path, original, text, monkeypatch, strength):
    def add_in_a8(run, *arguments, **tensors):
        ran_in_a8.append(add(run, *arguments, **tensors))
        return ran_in_a8[-1]

    add, ran_in_a8, refining, descents = twm._blocks.Pass.add_in_a8, [], twm._quantize.refining, set()
    monkeypatch.setattr(twm._blocks.Pass, "add_in_a8", add_in_a8)
    for name in ("_descend", "_descend_in_a8"):
        monkeypatch.setattr(refining, name, lambda *_, name=name: descents.add(name))
    twm.quantize(original, tmp_path / "saved", twm.Recipe(smoothing=strength), text[:1, :50], device="cpu")
    assert (any(ran_in_a8), descents) == ((True, {"_descend_in_a8"}) if strength else (False, {"_descend"}))


@pytest.mark.parametrize(
    "recipe",
    [
        {"ortho_density": 0.01, "smoothing": 0.5},
        {"symmetric": True, "group_size": 32},
        {"group_size": -1},
    ],
)
def test_compressed_tensors_reads_our_base(tmp_path, original, text, monkeypatch, recipe):
    torch, ct = pytest.importorskip("torch"), pytest.importorskip("compressed_tensors")
    monkeypatch.setattr(twm._quantize.writer, "SHARD_BYTES", 100_000)
    twm.quantize(original, saved := tmp_path / "saved", twm.Recipe(**recipe), text[:1], device="cpu")
    assert len(set(read_json(saved / "model.safetensors.index.json")["weight_map"].values())) > 1

    config = ct.QuantizationConfig.model_validate(read_json(saved / "config.json")["quantization_config"])
    reader, tensors = ct.BaseCompressor.get_value_from_registry(config.format), load_tensors(saved)
    for module, matrix in matrices(saved).items():
        parts = {name.removeprefix(f"{module}."): t for name, t in tensors.items() if name.startswith(f"{module}.w")}
        state = {name: torch.tensor(t.astype("f4") if name == "weight_scale" else t) for name, t in parts.items()}
        groups = config.config_groups
        theirs = reader.decompress(state, groups["group_1" if len(groups) > 1 and "down" in module else "group_0"])
        theirs = theirs["weight"].numpy()
        assert np.array_equal(theirs, tw.Weight(matrix.base).dequantize())
    ours = logits_of(saved, TOKENS, dtype="float32", ortho_alpha=0 if "ortho_density" in recipe else 1)
    assert error(ours, transformers_logits(saved, TOKENS)) < 1e-4


@pytest.mark.parametrize(
    "weights",
    [
        {"symmetric": True, "group_size": 64},
        {"symmetric": False, "group_size": 32},
        {"symmetric": False, "strategy": "channel"},
        {"symmetric": False, "strategy": "tensor"},
    ],
)
def test_we_read_what_compressed_tensors_writes(tmp_path, original, weights):
    torch, ct = pytest.importorskip("torch"), pytest.importorskip("compressed_tensors")
    model = transformers_model(original).requires_grad_(False)
    groups = {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, **weights}}}
    ct.quantization.apply_quantization_config(model, ct.QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    torch.manual_seed(0)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            module.weight_scale.uniform_(0.02, 0.04)
            if not weights["symmetric"]:
                module.weight_zero_point.random_(-3, 4)
    wanted = model(torch.tensor([TOKENS])).logits[0].numpy()  # It rounds its weights as it goes.
    compressor = ct.ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "theirs", max_shard_size="200KB")
    compressor.update_config(tmp_path / "theirs")
    assert twm.Model(tmp_path / "theirs", "cpu").bits_per_weight < 6
    assert error(logits_of(tmp_path / "theirs", TOKENS), wanted) < 1e-4


def test_bad_recipes_write_nothing(tmp_path, original):
    for words, recipe, calibration in [
        ("group_size is 128; .* 128 and 192 weights.* try 64 or", {"group_size": 128}, None),
        ("group_size is 0", {"group_size": 0}, None),
        ("GPTQ needs calibration", {"method": "gptq"}, None),
        ("smoothing needs calibration", {"smoothing": 0.5}, None),
        ("method is 'awq'", {"method": "awq"}, None),
        ("ortho_density is 5", {"ortho_density": 5}, None),
        ("ortho_density is 0", {"ortho_selection": "outliers"}, None),
        ("bits is 3.0; expected 4 to 16", {"bits": 3}, None),
        ("bits is 4.1, but .* takes 4.188 at least", {"bits": 4.1}, None),
        ("bits is 4.6, but", {"bits": 4.6, "ortho_density": 0.05}, None),
        ("calibration text is empty", {}, []),
        ("token 272 is outside", {}, [[272]]),
        ("the 1024 positions", {}, [[1] * 1025]),
    ]:
        with pytest.raises(ValueError, match=words):
            twm.quantize(original, tmp_path / "saved", twm.Recipe(**recipe), calibration)
    with pytest.raises(tw.Error, match="quantized already"):
        twm.quantize(STORED, tmp_path / "saved")
    with pytest.raises(tw.Error, match=r"cannot create a folder in .*absent"):
        twm.quantize(original, tmp_path / "absent" / "saved")
    assert list(tmp_path.iterdir()) == [original]


def test_nothing_is_overwritten(tmp_path, original, monkeypatch):
    before = {path: path.read_bytes() for path in original.iterdir()}
    (tmp_path / "link").symlink_to("nowhere")
    for taken in (original, original / "config.json", tmp_path / "link", "."):
        with pytest.raises(tw.Error, match="exists already"):
            twm.quantize(original, taken)
    finish = twm._quantize.Writer.finish
    monkeypatch.setattr(
        twm._quantize.Writer, "finish", lambda *a: (finish(*a), shutil.copytree(original, tmp_path / "x"))
    )
    with pytest.raises(tw.Error, match="the finished model is in") as caught:
        twm.quantize(original, tmp_path / "x")
    assert twm.Checkpoint(str(caught.value).partition("model is in ")[2]).scheme is not None
    for folder in (original, tmp_path / "x"):
        assert {original / path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("failure", "kind"), [(OSError(28, "No space left on device"), tw.Error), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_leaves_no_half_of_a_model(tmp_path, original, monkeypatch, failure, kind):
    def fail(*_):
        assert not (tmp_path / "saved").exists() and list(tmp_path.glob(".saved.partial-*/model.safetensors"))
        raise failure

    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.raises(kind):
        twm.quantize(original, tmp_path / "saved")
    assert list(tmp_path.iterdir()) == [original]
