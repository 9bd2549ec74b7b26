"""Whole models on a GPU against the CPU, through chunked prefill and graph-replayed decode."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from cut_model import cut
from families import CASES, VOCABULARY, build
from models import decoded_logits, logits_of, mean_kl, random_model, read_json, twm
from reference import error

pytestmark = pytest.mark.gpu
GPU = "cuda:0"
SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 6, "vocab_size": 1000}
WINDOWED = {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1}


def compare(folder, tokens, prompt, bound=1e-3, **options):
    wanted = logits_of(folder, tokens, **options)
    assert mean_kl(wanted[1:], wanted[:-1]) > 0.1  # The logits tell tokens apart.
    model = twm.Model(folder, GPU, chunk=96, **options)
    prefill = mean_kl(wanted, np.concatenate(list(model.score(tokens))))
    decoded = decoded_logits(model, tokens, prompt)
    decode = mean_kl(wanted[prompt - 1 :], decoded)
    print(f"mean KL from the CPU: prefill {prefill:.2e}, decode {decode:.2e}")
    assert prefill <= bound and decode <= bound
    assert np.array_equal(decoded, decoded_logits(model, tokens, prompt))


@pytest.mark.parametrize(
    ("family", "dtype", "settings", "recipe"),
    [
        ("llama", "bfloat16", {"head_dim": 64, "tie_word_embeddings": True}, None),
        ("qwen2", "float16", {"head_dim": 128}, None),
        ("qwen3", "bfloat16", {"head_dim": 128, **WINDOWED}, {}),
        ("qwen2", "float16", {"head_dim": 64}, {"group_size": 64, "ortho_density": 0.01}),
    ],
)
def test_a_random_model(tmp_path, rng, family, dtype, settings, recipe):
    folder = random_model(tmp_path / "model", rng, family, dtype, **SIZES, **settings)
    if recipe is not None:
        twm.quantize(folder, folder := tmp_path / "4-bit", twm.Recipe(**recipe))
    compare(folder, rng.integers(1000, size=270), 240)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        *((case, {"dtype": dtype}) for case in CASES for dtype in ("float32", "float16")),
        *((case, {"dtype": "bfloat16", "cache_dtype": "float8_e4m3fn"}) for case in ("gemma4", "deepseek_v3")),
    ],
)
def test_each_family(tmp_path, case, options):
    build(tmp_path, case, 1)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=150)
    cpu, model = (twm.Model(tmp_path, device, chunk=96, **options) for device in ("cpu", GPU))
    # In 16 bits, a near tie may give a token other experts, so a few rows may differ.
    quantile, bound = {"float32": (1, 1e-3), "float16": (0.8, 2e-2), "bfloat16": (0.8, 0.15)}[options["dtype"]]
    for logits in (lambda own: np.concatenate(list(own.score(tokens))), lambda own: decoded_logits(own, tokens, 120)):
        assert np.quantile(list(map(error, logits(model), logits(cpu))), quantile) < bound
    assert np.array_equal(decoded_logits(model, tokens, 120), decoded_logits(model, tokens, 120))


@pytest.fixture(params=["cupy", "numpy"])
def rounded_on(request, monkeypatch):
    """Where the arrays beside a model on the GPU are."""
    if request.param == "cupy":
        pytest.importorskip("cupy")
        return GPU
    monkeypatch.setitem(sys.modules, "cupy", None)
    return "cpu"


@pytest.mark.parametrize("case", ["phi3", "gpt_oss", "qwen3_5-experts"])
def test_quantizing_and_evaluating(tmp_path, rng, rounded_on, case):
    build(folder := tmp_path / "model", case, rng.integers(2**31))
    text, recipe, losses = rng.integers(VOCABULARY, size=(8, 120)), twm.Recipe(bits=5.2, int8_ends=True), []
    for device, place in (("cpu", "cpu"), (GPU, rounded_on)):
        assert twm._quantize.save(folder, tmp_path / device, recipe, text, device, False).rounded_on == place
        losses.append(twm.evaluate(twm.Model(tmp_path / device, "cpu"), text, twm.Model(folder, "cpu")).kl_divergence)
    assert losses[1] < 2 * losses[0]  # Near ties send the two roundings different ways.
    for device in ("cpu", GPU):
        got = twm.evaluate(twm.Model(tmp_path / GPU, GPU, chunk=50), text, twm.Model(folder, device))
        assert got.kl_divergence == pytest.approx(losses[1], rel=0.05)


def test_calibration_and_mode_a8(tmp_path, rng, rounded_on):
    folder = random_model(tmp_path / "model", rng, dtype="float16", head_dim=64, **SIZES)
    text, tokens = rng.integers(1000, size=(2, 600)), rng.integers(1000, size=130)
    wanted, losses = logits_of(folder, tokens), []
    for device in ("cpu", GPU):
        twm.quantize(folder, tmp_path / device, twm.Recipe(smoothing=0.5), text, device=device)
        losses.append(mean_kl(wanted, logits_of(tmp_path / device, tokens)))
    assert losses[1] < 1.3 * losses[0]
    # A last bit's difference can move an activation by a whole INT8 step.
    compare(tmp_path / GPU, tokens, 110, 5e-3, compute="a8", batch_invariant=True)


@pytest.mark.parametrize("chunk", [1, 16])
def test_mode_a8_leaves_a_few_decodes_in_a16(tmp_path, rng, chunk):
    folder = random_model(tmp_path / "model", rng, dtype="float16", head_dim=64, **SIZES)
    twm.quantize(folder, folder := tmp_path / "4-bit", twm.Recipe())
    tokens = rng.integers(1000, size=8)

    def differs(prompt, **options):
        a16, a8 = (twm.Model(folder, GPU, chunk=chunk, compute=mode, **options) for mode in ("a16", "a8"))
        return not np.array_equal(decoded_logits(a16, tokens, prompt), decoded_logits(a8, tokens, prompt))

    assert not differs(1)
    assert differs(4) and differs(1, batch_invariant=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_four_real_layers(tmp_path, dtype):
    folder = Path(os.environ.get("TW_CUT_MODEL") or cut(tmp_path / "cut"))
    compare(folder, read_json(folder / "tokens.json"), 110, dtype=dtype)


def test_a_failure_ends_the_capture():
    context = tw.Context(GPU)
    stream = context.create_stream()
    with pytest.raises(ZeroDivisionError):
        tw.Graph(context, stream, lambda: 1 / 0)
    context.synchronize(stream)  # A stream that is still capturing refuses this.
    context.destroy_stream(stream)
