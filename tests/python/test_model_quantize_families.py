"""Every family that runs can be quantized, with its experts."""

import json

import numpy as np
import pytest

import tilewright as tw
from families import CASES, VOCABULARY, WRAPPED, build
from models import load_tensors, logits_of, mean_kl, read_json, save_tensors, transformers_logits, twm
from reference import error

TOKENS = list(range(1, 60))
STACKED = "granitemoe", "gpt_oss", "gemma4-experts"  # transformers reads their experts only as dense stacks.


@pytest.fixture
def text(rng):
    return rng.integers(VOCABULARY, size=(4, 120))


def expect_our_logits_from_transformers(folder):
    """By the median row, since a near tie of routes may go either way."""
    ours = logits_of(folder, TOKENS)
    # transformers multiplies experts in the type of their scales, FP16, even in an FP32 model.
    assert np.median(list(map(error, transformers_logits(folder, TOKENS), ours))) < 5e-3
    tensors = load_tensors(folder)
    tensors |= {name: own.astype("f4") for name, own in tensors.items() if name.endswith("weight_scale")}
    save_tensors(folder / "model.safetensors", tensors)
    assert np.median(list(map(error, transformers_logits(folder, TOKENS), ours))) < 2e-5


@pytest.mark.parametrize(("case", "wrapped"), [(case, False) for case in CASES] + [(case, True) for case in WRAPPED])
def test_a_family(tmp_path, rng, text, monkeypatch, case, wrapped):
    pytest.importorskip("compressed_tensors")
    monkeypatch.setattr(twm._quantize.calibration, "_CHUNK", 70)
    build(original := tmp_path / "original", case, rng.integers(2**31), wrapped)
    twm.quantize(original, nearest := tmp_path / "nearest")
    saved = twm._quantize.save(original, folder := tmp_path / "gptq", twm.Recipe(smoothing=0.5), text, "cpu", False)
    assert saved.bits_per_weight == pytest.approx(twm.Model(folder, "cpu").bits_per_weight)
    wanted = logits_of(original, text[0])
    assert mean_kl(wanted, logits_of(folder, text[0])) < mean_kl(wanted, logits_of(nearest, text[0]))
    if case in STACKED:
        with pytest.raises(ValueError, match="int-experts-for-tilewright"):
            transformers_logits(folder, TOKENS)
    else:
        expect_our_logits_from_transformers(folder)


@pytest.mark.parametrize("case", CASES)
def test_smoothing_changes_no_function(tmp_path, rng, text, monkeypatch, case):
    """Nothing is rounded here, so a factor that is not undone somewhere shows in the logits."""

    def unrounded(arrays, problems, layout, pieces, *_):
        ends = np.cumsum([piece.rows for piece in pieces])[:-1]
        matrices = (np.split(problem.weights.T.copy(), ends) for problem in problems)
        return [[twm._matrix.Packed(tw.Source.from_dense(matrix)) for matrix in own] for own in matrices]

    quantize, modules = twm._quantize, []
    for module in (quantize.layer, quantize.experts):
        monkeypatch.setattr(module, "round_matrices", unrounded)
    monkeypatch.setattr(quantize.moments, "_AIM_DAMPING", 1e12)  # It would make up for a fault.
    monkeypatch.setattr(quantize.Draft, "keep", lambda self, module, _: modules.append(module))
    monkeypatch.setattr(quantize.Writer, "add_module", lambda *_: None)
    build(tmp_path / "original", case, rng.integers(2**31))
    source = twm.Checkpoint(tmp_path / "original")
    wanted = logits_of(source, TOKENS)
    quantize.save(source, tmp_path / "saved", twm.Recipe(smoothing=0.8), text, "cpu", False)

    layers = {
        layer.contents: quantize.loadable(source.config, layer, module)
        for layer, module in zip(source.config.stack, modules, strict=True)
    }
    for tensors in layers.values():
        tensors |= {name: own.base.codes for name, own in tensors.items() if isinstance(own, twm._matrix.Packed)}
    norm = "input_layernorm.weight"
    assert error(modules[0].vectors[norm], source._layer(0).vectors[norm]) > 0.05
    read = source._read
    monkeypatch.setattr(source, "_read", lambda contents: layers.get(contents) or read(contents))
    assert error(logits_of(source, TOKENS), wanted) < 1e-3


@pytest.mark.parametrize("case", ["gpt_oss", "granitemoe", "mixtral"])
def test_experts_rounded_to_nearest_keep_their_places(tmp_path, rng, text, case):
    """For each layout of dense experts. A row or a bias in another's place would be far worse than rounding."""
    build(original := tmp_path / "original", case, rng.integers(2**31))
    twm.quantize(original, tmp_path / "saved", twm.Recipe("rtn", 16, smoothing=0.5), text, device="cpu")
    rows = map(error, logits_of(tmp_path / "saved", TOKENS), logits_of(original, TOKENS))
    assert np.median(list(rows)) < 0.38


def test_an_expert_that_no_token_reaches_is_rounded_to_nearest(tmp_path, rng, text):
    build(original := tmp_path / "original", "gpt_oss", rng.integers(2**31), num_experts_per_tok=4)
    tensors = load_tensors(original)
    tensors["model.layers.1.mlp.router.bias"][[1, 4]] = -1e4
    save_tensors(original / "model.safetensors", tensors)
    with pytest.warns(UserWarning, match="never reached 2 experts"):
        twm.quantize(original, tmp_path / "saved", calibration=text, device="cpu")
    assert read_json(tmp_path / "saved/tilewright/format.json")["recipe"]["unreached_experts"] == 2

    for index, source in enumerate(twm.Checkpoint(tmp_path / "saved")._layer(1).experts["mlp"].down):
        exact, scales = tensors["model.layers.1.mlp.experts.down_proj"][index].T, source.scales.astype("f4")
        scales = scales.repeat(source.group_size, 1)
        is_nearest = np.array_equal(tw.Weight(source).dequantize(), np.clip(np.rint(exact / scales), -8, 7) * scales)
        assert is_nearest == (index in (1, 4))


def test_experts_get_no_stream_and_keep_to_the_bits(tmp_path, rng, text):
    build(original := tmp_path / "original", "qwen3_5-experts", rng.integers(2**31))
    twm.quantize(original, saved := tmp_path / "saved", twm.Recipe(bits=5.2), text, device="cpu")
    corrected = json.dumps(sorted(twm.Checkpoint(saved).corrected))
    assert "in_proj_qkv" in corrected and ".experts." not in corrected
    assert 5 < twm.Model(saved, "cpu").bits_per_weight <= 5.2
