"""The fused steps of a decoder, and the gradient of x, from Python."""

import functools
from collections import Counter

import numpy as np
import pytest

import tilewright as tw
from families import CASES, SIZES
from models import twm
from reference import TOLERANCES, Layer, error, sparse
from tilewright.model._device import Mode


def normalised(x, weight, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight


def test_linear_takes_a_norm(xp, rng):
    layer = Layer(rng)
    weight = layer.weight(xp.device)
    x, gains = rng.normal(size=(2, 3, 256)).astype("f"), rng.normal(size=256).astype("f")
    for epsilon in (1e-6, 0.5, 0.5):  # The second 0.5 is a repeated call.
        y = tw.linear(xp(x), weight, norm_weight=xp(gains), norm_epsilon=epsilon)
        assert error(xp.values(y), normalised(x, gains, epsilon) @ layer.values.T) < 1e-5
    assert error(xp.values(tw.linear(xp(x), weight)), x @ layer.values.T) < 1e-5


def test_rotary_write_normalises_turns_and_writes(mutable, rng):
    xp = mutable
    q, k, v = rng.normal(size=(3, 4, 2, 16)).astype("f")
    gains, angles = rng.normal(size=(2, 16)).astype("f"), rng.uniform(0, 6, (9, 8))
    positions, slots = np.array([8, 0, 3, 3], "i"), np.array([5, 0, -1, 7], "i")

    def turned(heads):
        pairs = (heads[..., ::2] + 1j * heads[..., 1::2]) * np.exp(1j * angles[positions, None])
        return np.stack([pairs.real, pairs.imag], -1).reshape(heads.shape)

    query, key, keys, values = xp(q.copy()), xp(k), xp(np.zeros((1, 2, 8, 16), "f")), xp(np.zeros((1, 2, 8, 16), "f"))
    tables = xp(np.cos(angles), "float32"), xp(np.sin(angles), "float32")
    norms = {"q_norm_weight": xp(gains[0]), "k_norm_weight": xp(gains[1]), "norm_epsilon": 0.25}
    tw.rotary_write(
        query, key, xp(v), xp(positions), *tables, keys, values, xp(slots), **norms, interleaved=True, layout="hnd"
    )
    assert error(xp.values(query), turned(normalised(q, gains[0], 0.25))) < 1e-5
    assert (xp.values(key) == k).all()
    for cache, tokens in ((keys, turned(normalised(k, gains[1], 0.25))), (values, v)):
        wanted = np.zeros((8, 2, 16))
        wanted[slots[slots >= 0]] = tokens[slots >= 0]
        assert error(xp.values(cache)[0].swapaxes(0, 1), wanted) < 1e-5


def test_route_takes_its_router(xp, rng):
    # Small integers, so that the logits are exact.
    x, router, bias = (rng.integers(-2, 3, shape).astype("f") / 4 for shape in ((2, 3, 32), (12, 32), (12,)))
    wanted = tw.route(xp(x @ router.T + bias), 3)
    for invariant in (False, True):
        got = tw.route(
            xp(x, "bfloat16"), 3, router=xp(router, "bfloat16"), router_bias=xp(bias), batch_invariant=invariant
        )
        assert all((xp.values(a) == xp.values(b)).all() for a, b in zip(got, wanted, strict=True))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_gradient_of_x(xp, rng, dtype):
    layer = Layer(rng)
    csr, correction = sparse(rng, layer.values.shape)
    gradient = xp(rng.normal(size=(2, 5, 72)), dtype)
    got = tw.linear_backward(gradient, layer.weight(xp.device, ortho=csr, gated=True), 0.5)
    assert error(xp.values(got), xp.values(gradient) @ (layer.values + correction / 2)) < TOLERANCES[dtype]


def test_mistakes_are_named(rng):
    weight, x = Layer(rng).weight(), np.ones((2, 256), "f")
    for kind, words, call in (
        (tw.Error, r"norm_weight has shape \[2\]", lambda: tw.linear(x, weight, norm_weight=x[:, 0])),
        (ValueError, "norm_epsilon is 0", lambda: tw.linear(x, weight, norm_weight=x[0], norm_epsilon=0)),
        (tw.Error, r"y_gradient has shape \[2, 256\]", lambda: tw.linear_backward(x, weight)),
        (TypeError, "w is a ndarray", lambda: tw.linear_backward(x, x)),
        (tw.Error, "router is NULL, but router_bias", lambda: tw.route(x, 1, router_bias=x[0])),
        (ValueError, r"router has shape \(256,\)", lambda: tw.route(x, 1, router=x[0])),
    ):
        with pytest.raises(kind, match=words):
            call()


@pytest.mark.parametrize(
    ("case", "weights", "compute", "norms"),
    [
        ("qwen3", "int4", None, 2),
        ("qwen3", "int4-act-order", None, 0),
        ("qwen3", "int4", "a8", 0),
        ("gpt_oss", "mxfp4", None, 2),
    ],
)
def test_the_runner_fuses_where_that_saves_a_launch(device, monkeypatch, case, weights, compute, norms):
    family, settings = CASES[case]
    wide = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "dtype": "float16"}
    checkpoint = twm.Checkpoint.random({"model_type": family, **SIZES, **settings, **wide}, weights)

    def run():
        model = twm.Model(checkpoint, device, compute=compute)
        steps, _ = model._network._passes.scoring(1)
        return np.concatenate(list(model.score(range(40)))), Counter(step.plan.operation for step in steps)

    logits, steps = run()
    layers, routers = checkpoint.config.layers, steps["route"]
    assert (steps["rotary_write"], steps["rotary"], steps["kv_write"]) == (layers, 0, 0)
    assert steps["rms_norm"] == norms * layers + 1
    monkeypatch.setattr("tilewright.model._model.Mode", functools.partial(Mode, fuses=False))
    apart, other_steps = run()
    assert (other_steps["rms_norm"], other_steps["linear"]) == (2 * layers + 1, steps["linear"] + routers)
    assert np.median(list(map(error, logits, apart))) < (0.05 if compute else 0.005)
