"""The variants of the norm, the gate and the rarer activations, from Python."""

import numpy as np
import pytest

import tilewright as tw


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_each_option_reaches_the_library(xp, rng):
    x, other = rng.normal(1, size=(2, 2, 3, 5, 24)).astype("f")
    weight, bias = rng.normal(size=(2, 24)).astype("f")
    unit = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    for got, wanted in (
        (tw.rms_norm(xp(x), xp(weight), one_plus=True), unit * (1 + weight)),
        (tw.rms_norm(xp(x), residual=xp(other), before_residual=True, scale=0.5), (unit + other) / 2),
        (tw.rms_norm(xp(x), gate=xp(other)), unit * other * sigmoid(other)),
        (tw.rms_norm(xp(x), gate=xp(other), gate_activation="sigmoid"), unit * sigmoid(other)),
        (tw.layer_norm(xp(x), xp(weight), xp(bias)), standard * weight + bias),
        (tw.gate(xp(x), xp(other)), x * sigmoid(other)),
        (tw.gate(xp(x), xp(other[..., :1].copy()), "relu", residual=xp(x)), x * other[..., :1].clip(0) + x),
        (tw.epilogue(xp(x), activation="sigmoid"), sigmoid(x)),
        (tw.epilogue(xp(x), activation="relu_squared"), x.clip(0) ** 2),
        (tw.epilogue(xp(x), activation="tanh_cap", cap=2), 2 * np.tanh(x / 2)),
        (tw.linear(xp(x), xp(np.eye(24, dtype="f")), activation="tanh_cap", cap=3), 3 * np.tanh(x / 3)),
    ):
        np.testing.assert_allclose(xp.values(got), wanted, rtol=1e-4, atol=1e-5)


def test_the_cap_has_a_gradient(device):
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("tilewright.torch")
    x = torch.randn(4, 8, device=device, requires_grad=True)
    layers.epilogue(x, activation="tanh_cap", cap=2).sum().backward()
    torch.testing.assert_close(x.grad, 1 - torch.tanh(x.detach() / 2) ** 2)


def test_an_option_without_its_operand_is_refused():
    x = np.ones((2, 4), "f")
    for words, call in (
        ("weight is NULL", lambda: tw.rms_norm(x, one_plus=True)),
        ("residual is NULL", lambda: tw.rms_norm(x, before_residual=True)),
        ("cap is 0", lambda: tw.epilogue(x, activation="tanh_cap")),
        ("cap is 2", lambda: tw.epilogue(x, activation="silu", cap=2)),
    ):
        with pytest.raises(tw.Error, match=words):
            call()
