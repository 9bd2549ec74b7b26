"""A saved model's files belong together, and every version of their format loads."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from models import (
    TOKENS,
    edit_json,
    load_tensors,
    logits_of,
    random_model,
    read_json,
    refused,
    safetensors,
    save_tensors,
    transformers_logits,
    transformers_model,
    twm,
)
from reference import error

DATA = Path(__file__).parent / "data"
STORED = DATA / "model_v1"
RECIPES = {
    "plain": twm.Recipe(),
    "residuals": twm.Recipe(ortho_density=0.01),
    "outliers": twm.Recipe(ortho_density=0.01, ortho_selection="outliers"),
}
STREAMS = "tilewright/ortho.safetensors"


@pytest.fixture
def save(tmp_path, rng):
    """Each call quantizes another model of the same shape."""

    def saved(kind):
        folder = tmp_path / f"saved-{len(list(tmp_path.iterdir()))}"
        twm.quantize(random_model(tmp_path / "original", rng, num_hidden_layers=1), folder, RECIPES[kind])
        return folder

    return saved


def copy(source, destination):
    if source.is_dir():
        shutil.rmtree(destination, ignore_errors=True)
        return shutil.copytree(source, destination)
    return shutil.copyfile(source, destination)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_gives_its_recorded_logits(version):
    """Never write these files again: users' models are like them. The logits came from transformers."""
    folder = DATA / f"model_v{version}"
    assert read_json(folder / "tilewright/format.json")["format_version"] == version
    recorded = read_json(folder / "logits.json")
    for alpha, key in ((1, "with_ortho"), (0, "base")):
        got = logits_of(folder, recorded["tokens"], dtype="float32", ortho_alpha=alpha)[-4:]
        assert error(got, np.array(recorded[key])) < 1e-4
    assert error(np.array(recorded["base"]), np.array(recorded["with_ortho"])) > 0.01


@pytest.mark.parametrize("kind", RECIPES)
def test_a_copy_without_the_subfolder_loads_only_if_nothing_is_lost(save, kind):
    wanted = logits_of(folder := save(kind), TOKENS)
    shutil.rmtree(folder / "tilewright")
    if kind == "plain":
        assert np.array_equal(logits_of(folder, TOKENS), wanted)
        return
    refused(folder, "tilewright is missing, and with it the model's Ortho streams")
    edit_json(folder / "config.json", tilewright=...)
    refused(folder, "model.safetensors was saved with Ortho streams, which are lost")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("outliers", "outliers"), ("residuals", "residuals"), ("plain", "residuals"), ("residuals", "plain")],
)
def test_no_file_of_another_model_can_take_the_place_of_ones_own(tmp_path, save, ours, theirs):
    own, other = save(ours), save(theirs)
    for name in ("tilewright", "tilewright/format.json", STREAMS, "config.json", "model.safetensors"):
        if (other / name).exists():
            copy(other / name, copy(own, tmp_path / "mixed") / name)
            refused(tmp_path / "mixed", "not saved together|which are lost|nothing uses")


def test_the_two_versions_do_not_mix(tmp_path):
    for base, streams in (("model_v1", "model_v2"), ("model_v2", "model_v1")):
        copy(DATA / streams / "tilewright", copy(DATA / base, tmp_path / "mixed") / "tilewright")
        refused(tmp_path / "mixed", "format.json was not saved together with .*config.json")


def test_the_tie_is_to_the_weights_and_not_to_their_files(save):
    wanted, tensors = logits_of(folder := save("outliers"), TOKENS), load_tensors(folder)
    (folder / "model.safetensors").unlink()
    save_tensors(folder / "renamed.safetensors", tensors)
    edit_json(folder / "config.json", note="A config may be edited.")
    assert np.array_equal(logits_of(folder, TOKENS), wanted)
    tensors["model.layers.0.mlp.up_proj.weight_packed"][5, 5] ^= 1
    save_tensors(folder / "renamed.safetensors", tensors)
    refused(folder, "up_proj in .*renamed.safetensors and its Ortho stream in .* were not saved together")


def test_other_engines_take_only_a_base_that_is_fit_alone(save):
    ct = pytest.importorskip("compressed_tensors")
    fit, unfit = save("residuals"), save("outliers")
    assert error(logits_of(fit, TOKENS, dtype="float32", ortho_alpha=0), transformers_logits(fit, TOKENS)) < 1e-4
    with pytest.raises(ValueError, match="needs-tilewright-ortho"):
        transformers_model(unfit)
    for group in read_json(unfit / "config.json")["quantization_config"]["config_groups"].values():
        with pytest.raises(ValueError, match="needs-tilewright-ortho"):
            ct.quantization.QuantizationArgs.model_validate(group["weights"])  # vLLM does this with each group.


def test_a_newer_version_is_refused(tmp_path):
    edit_json(copy(DATA / "model_v2", tmp_path / "model") / "config.json", tilewright={"format_version": 3})
    refused(tmp_path / "model", "tilewright.format_version is 3, but Tilewright .* reads up to 2")


def test_streams_of_the_first_version_are_held_against_their_recipe(tmp_path):
    manifest = copy(STORED, tmp_path / "model") / "tilewright/format.json"
    recipe = read_json(manifest)["recipe"]
    for key, value in (("group_size", 32), ("symmetric", True)):
        edit_json(manifest, recipe=recipe | {key: value})
        refused(tmp_path / "model", f"recipe.{key} is .*Base is another model's")
    edit_json(manifest, recipe=recipe, ortho=[])
    refused(tmp_path / "model", "nothing uses .*ortho.safetensors")


def test_faults_beside_base_are_refused_by_name(tmp_path):
    folder = copy(STORED, tmp_path / "model")
    manifest, streams = folder / "tilewright/format.json", folder / "tilewright/ortho.safetensors"
    tensors, module = safetensors.load_file(streams), "model.layers.1.self_attn.k_proj"

    edit_json(manifest, remark="A later release may add what a reader can do without.")
    assert np.array_equal(logits_of(folder, [1, 2]), logits_of(STORED, [1, 2]))
    for part, change, words in [
        ("row_starts", lambda t: t + 1, "are not CSR arrays"),
        ("values", lambda t: t[1:], "are not CSR arrays"),
        ("columns", lambda t: t + 32, "k_proj.*columns"),
    ]:
        save_tensors(streams, tensors | {f"{module}.ortho_{part}": change(tensors[f"{module}.ortho_{part}"])})
        refused(folder, words)
    save_tensors(streams, {name: tensor for name, tensor in tensors.items() if module not in name})
    refused(folder, f"{module}.ortho_row_starts is missing")
    edit_json(manifest, ortho=["lm_head"])
    refused(folder, "corrects lm_head")
    streams.unlink()
    refused(folder, "ortho.safetensors is missing")
    edit_json(manifest, format_version=3)
    refused(folder, "format_version is 3, but Tilewright .* reads up to 2")
    manifest.unlink()
    refused(folder, "cannot read .*format.json")


def test_streams_may_cover_some_matrices_only(tmp_path):
    folder = copy(STORED, tmp_path / "model")
    streams = folder / "tilewright/ortho.safetensors"
    tensors = safetensors.load_file(streams)
    save_tensors(
        streams, {name: t * 0 if "values" in name and "k_proj" not in name else t for name, t in tensors.items()}
    )
    wanted = logits_of(folder, TOKENS, dtype="float32")
    save_tensors(streams, {name: t for name, t in tensors.items() if "k_proj" in name})
    edit_json(folder / "tilewright/format.json", ortho=[f"model.layers.{index}.self_attn.k_proj" for index in (0, 1)])
    assert error(logits_of(folder, TOKENS, dtype="float32"), wanted) < 1e-6
