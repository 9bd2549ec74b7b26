"""Random weights of a config's shapes, and timing."""

import copy
import importlib.util
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from families import CASES, SIZES, VOCABULARY
from models import twm
from reference import error
from tilewright.__main__ import main

TOKENS = list(range(VOCABULARY))
WIDE = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256}
LLAMA = {"model_type": "llama", **SIZES, **WIDE, "max_position_embeddings": 2048}


def config_of(case, **changes):
    family, settings = CASES[case]
    return copy.deepcopy({"model_type": family, **SIZES, **settings, **changes})


def logits(checkpoint, device="cpu", **options):
    return np.concatenate(list(twm.Model(checkpoint, device, **options).score(TOKENS)))


@pytest.mark.parametrize("case", CASES)
def test_every_family_runs(case):
    got = logits(twm.Checkpoint.random(config_of(case)))
    assert len(set(got.argmax(1))) > VOCABULARY / 3


@pytest.mark.parametrize(
    ("case", "weights", "formats", "bits"),
    [
        ("qwen3_5-experts", "int4", {"compressed_tensors"}, 4.2),
        ("qwen3_moe", "int4-act-order", {"compressed_tensors"}, 4.2),
        ("gpt_oss", "mxfp4", {"mxfp4"}, 5.9),
        ("gpt_oss", "dense", {"dense"}, 16),
    ],
)
def test_each_kind_of_weights(device, monkeypatch, case, weights, formats, bits):
    sources, struct = [], tw.Source._struct
    monkeypatch.setattr(tw.Source, "_struct", lambda own, **named: sources.append(own) or struct(own, **named))
    config = config_of(case, **WIDE, head_dim=64, linear_value_head_dim=32, dtype="bfloat16")
    model = twm.Model(twm.Checkpoint.random(config, weights), device)
    assert model.dtype == "bfloat16" and model.bits_per_weight == pytest.approx(bits, rel=0.05)
    assert {source.format for source in sources} == formats
    assert min(source.shape[0] for source in sources) > 6 and VOCABULARY not in {source.shape[0] for source in sources}
    is_shuffled = {source.group_index is not None and (np.diff(source.group_index) < 0).any() for source in sources}
    assert is_shuffled == {weights == "int4-act-order"}
    assert all(0.4 < 16 * tw.Weight(own, "cpu").dequantize().std() < 0.7 for own in sources[:9] if own.shape[1] == 256)
    got = np.concatenate(list(model.score(TOKENS)))
    assert np.median(list(map(error, got, logits(twm.Checkpoint.random(config, weights))))) < 0.03


@pytest.mark.parametrize(("case", "weights"), [("qwen3_moe", "int4"), ("gpt_oss", "mxfp4")])
def test_a_deep_model_stays_in_range_and_uses_all_experts(case, weights):
    config = config_of(case, num_hidden_layers=48, dtype="float16", num_experts=16, num_local_experts=16)
    model = twm.Model(twm.Checkpoint.random(config, weights), "cpu", max_tokens=VOCABULARY)
    model.feed(TOKENS)
    network = model._network
    last = {key[0]: network._device.read(tensor) for key, tensor in network._runtime._memory.items()}
    loads = np.bincount(last["ids"].ravel(), minlength=16)
    assert np.abs(last["hidden"]).max() < 20 and loads.min() > 0 and loads.max() < 3 * loads.mean()


@pytest.mark.parametrize(
    ("name", "billions"), [("llama3_8b", 8.03), ("qwen3_30b", 30.53), ("gpt_oss_20b", 20.91), ("qwen3_5_35b", 34.66)]
)
def test_the_named_shapes_have_their_models_sizes(name, billions):
    assert twm.Checkpoint.random(name, "dense")._device_bytes("float16") / 2e9 == pytest.approx(billions, abs=0.01)


def test_a_config_comes_from_a_file_or_a_folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": {"quant_method": "hqq"}}))
    wanted = logits(checkpoint := twm.Checkpoint.random(LLAMA))
    assert all(
        np.array_equal(logits(twm.Checkpoint.random(own)), wanted) for own in (tmp_path, tmp_path / "config.json")
    )
    assert 1e-3 < error(logits(checkpoint, compute="a8"), wanted) < 0.05
    for kind, words, action in [
        (tw.Error, "nor one of llama3_8b", lambda: twm.Checkpoint.random("llama3_9b")),
        (tw.Error, "is no .json file", lambda: twm.Checkpoint.random(__file__)),
        (ValueError, "weights is 'int3'", lambda: twm.Checkpoint.random(LLAMA, "int3")),
        (ValueError, "is for experts", lambda: twm.Checkpoint.random(LLAMA, "mxfp4")),
        (tw.Error, "multiples of 32", lambda: twm.Checkpoint.random(config_of("mixtral", hidden_size=72), "mxfp4")),
        (ValueError, "no Hugging Face name", lambda: twm.Checkpoint.random("llama3_8b", revision="main")),
        (tw.Error, "has no tokenizer", lambda: twm.Tokenizer(checkpoint)),
        (tw.Error, "cannot be quantized", lambda: twm.quantize(checkpoint, tmp_path / "out")),
        (ValueError, "2 sequences of 9 tokens", lambda: twm.bench(twm.Model(checkpoint, "cpu"), 5, 4, batch_size=2)),
    ]:
        with pytest.raises(kind, match=words):
            action()


@pytest.fixture
def passes(monkeypatch):
    """The lengths before each pass, and its draws. The clock counts passes."""
    seen, advance = [], twm._network.Network.advance

    def noted(network, parts, draws):
        seen.append(([part.sequence.cached for part in parts], draws))
        return advance(network, parts, draws)

    monkeypatch.setattr(twm._network.Network, "advance", noted)
    monkeypatch.setattr(twm._measure, "time", type("Clock", (), {"perf_counter": lambda: len(seen)}))
    return seen


def test_bench_times_prefill_and_decode_apart(tmp_path, capsys, passes):
    (path := tmp_path / "shapes.json").write_text(json.dumps(LLAMA | {"eos_token_id": TOKENS}))
    options = "--random-weights int4 --device cpu --batch-size 3 --context 20 --new-tokens 5 --chunk 16 --json"
    assert main(["bench", str(path), *options.split(), "--temperature", "0.7", "--top-p", "0.9"]) == 0
    got = json.loads(capsys.readouterr().out)
    assert (got["prefill_tokens_per_second"], got["decode_tokens_per_second"]) == (60 / 4, 3)
    assert got["decode_step_microseconds"] == 1e6
    assert [lengths for lengths, _ in passes[-5:]] == [[length] * 3 for length in range(20, 25)]
    assert {(draw.temperature, draw.top_p) for _, draws in passes for draw in draws} == {(0.7, 0.9)}


def test_the_timing_script_prints_a_row_for_each_case(monkeypatch, capsys, passes):
    spec = importlib.util.spec_from_file_location("time_models", Path(__file__).parents[1] / "timing/time_models.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    small = {"llama3_8b": LLAMA, "gpt_oss_20b": config_of("gpt_oss"), "qwen3_30b": config_of("qwen3_moe")}
    monkeypatch.setattr(twm._random, "SHAPES", small | {"qwen3_5_35b": config_of("qwen3_5-experts")})
    for name, value in (("CONTEXT", 8), ("STEPS", 2), ("REPEATS", 1)):
        monkeypatch.setattr(script, name, value)
    monkeypatch.setattr(sys, "argv", ["time_models.py", "--device", "cpu"])
    assert script.main() == 0
    rows = re.findall(r"^[^#].*", capsys.readouterr().out, re.MULTILINE)
    assert rows == ["op,case,us", *(f"model,{case},1000000.0" for case in script.CASES)]
