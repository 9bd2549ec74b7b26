"""Routing, the layer of experts and the grouped product."""

import numpy as np
import pytest

import tilewright as tw
from reference import ACTIVATIONS, TOLERANCES, Layer, error

E, H, WIDTH = 4, 128, 96


def sources(layers):
    return [layer.source() for layer in layers]


class Mixture:
    def __init__(self, rng, tokens=(7,), device="cpu"):
        self.gate, self.up = ([Layer(rng, WIDTH, H, 32) for _ in range(E)] for _ in range(2))
        self.down = [Layer(rng, H, WIDTH, 32) for _ in range(E)]
        self.x = rng.normal(size=(*tokens, H)).astype(np.float32)
        self.ids = rng.integers(0, E, (*tokens, 3)).astype(np.int32)
        self.weights = rng.uniform(0.2, 1, self.ids.shape).astype(np.float32)
        self.experts = tw.Experts(sources(self.gate), sources(self.up), sources(self.down), device=device)

    def wanted(self, inner=lambda gate, up: ACTIVATIONS["silu"](gate) * up, up_bias=None, down_bias=None):
        y = np.zeros(self.x.shape)
        for e in range(E):
            both = self.x @ np.vstack([self.gate[e].values, self.up[e].values]).T
            h = inner(*np.split(both if up_bias is None else both + up_bias[e], 2, -1))
            z = h @ self.down[e].values.T + (0 if down_bias is None else down_bias[e])
            y += (self.weights * (self.ids == e)).sum(-1, np.float64, keepdims=True) * z
        return y

    def run(self, experts=None, **options):
        return tw.moe(self.x, experts or self.experts, self.ids, self.weights, **options)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("tokens", [(), (5,), (2, 3, 4)])
def test_route_and_moe(xp, rng, dtype, tokens):
    m = Mixture(rng, tokens, xp.device)
    logits, x = xp(rng.normal(size=(*tokens, E)), dtype), xp(m.x, dtype)
    ids, weights = tw.route(logits, 2)
    y = tw.moe(x, m.experts, ids, weights, activation="silu")
    assert type(y) is type(ids) is type(x) and y.dtype == x.dtype and str(ids.dtype).endswith("int32")

    m.x, m.ids = xp.values(x), np.argsort(-xp.values(logits), stable=True)[..., :2]
    m.weights = np.exp(np.take_along_axis(xp.values(logits), m.ids, -1))
    m.weights /= m.weights.sum(-1, keepdims=True)
    assert np.array_equal(xp.values(ids), m.ids) and error(xp.values(weights), m.weights) < 1e-6
    assert error(xp.values(y), m.wanted()) < 2 * TOLERANCES[dtype]


@pytest.mark.parametrize(("group_rank", "counted"), [("top2", 2), ("best", 1)])
def test_deepseeks_routing(rng, group_rank, counted):
    logits, bias = rng.normal(size=(6, 32)).astype(np.float32), rng.normal(0, 0.2, 32).astype(np.float32)
    options = {"scoring": "sigmoid", "choice_bias": bias, "groups": 8, "kept_groups": 2, "group_rank": group_rank}
    ids, weights = tw.route(logits, 4, normalize=False, scale=2.5, dtype="float16", **options)
    scores = 1 / (1 + np.exp(-logits.astype(np.float64)))
    keys = (scores + bias).reshape(6, 8, 4)
    ranks = np.sort(keys)[..., -counted:].sum(-1)
    keys[ranks < np.sort(ranks)[:, -2:-1]] = -np.inf
    assert np.array_equal(ids, np.argsort(-keys.reshape(6, 32))[:, :4]) and weights.dtype == np.float16
    assert error(weights, 2.5 * np.take_along_axis(scores, ids, -1)) < 1e-3


@pytest.mark.parametrize("limit", [None, 1.5])
def test_gpt_oss_in_place_with_ids_outside(rng, limit):
    m, most = Mixture(rng), limit or 7
    m.x *= 5
    m.ids[:, 1] = [-1, E, 0, 99, -7, 1, E]
    biases = {"up_bias": rng.normal(size=(E, 2 * WIDTH)), "down_bias": rng.normal(size=(E, H))}
    biases = {name: bias.astype(np.float16) for name, bias in biases.items()}
    residual, skipped = rng.normal(size=m.x.shape).astype(np.float32), np.array([10])

    def inner(gate, up):
        gate = np.minimum(gate, most)
        return gate / (1 + np.exp(-1.702 * gate)) * (np.clip(up, -most, most) + 1)

    wanted = m.wanted(inner, **biases) + residual
    y = m.run(activation="clamped_swiglu", limit=limit, residual=residual, out=residual, skipped=skipped, **biases)
    assert y is residual and error(y, wanted) < 2e-5 and skipped == 13


def test_modes_and_no_tokens(rng):
    m = Mixture(rng)
    errors = [error(m.run(compute=mode, batch_invariant=True), m.wanted()) for mode in ("f32", "a16", "a16_bf16", "a8")]
    assert errors == sorted(errors) and errors[1] > 1e-5 and errors[-1] < 0.05
    assert tw.moe(m.x[:0], m.experts, *tw.route(m.x[:0, :E], 2)).shape == (0, H)


def test_experts_without_a_gate(rng):
    m = Mixture(rng)
    y = m.run(tw.Experts(None, sources(m.up), sources(m.down)), activation="leaky_relu", slope=0.25)
    assert error(y, m.wanted(lambda _, up: np.maximum(up, up / 4))) < 2e-5


@pytest.mark.parametrize("fused", ["halves", "interleaved"])
def test_fused_sources_and_shards_of_the_width(rng, fused):
    m = Mixture(rng)
    pairs = [(gate.values, up.values) for gate, up in zip(m.gate, m.up, strict=True)]
    stacked = np.stack([np.stack(pair, int(fused == "interleaved")).reshape(-1, H) for pair in pairs]).astype("float32")
    up, down = [tw.Source.from_dense(matrix) for matrix in stacked], sources(m.down)
    whole = tw.Experts(None, up, down, fused=fused)
    assert whole.shape == (E, H, WIDTH) and whole.up.shape == (E, 2 * WIDTH, H) and whole.memory_size > stacked.nbytes
    assert error(m.run(whole), m.wanted()) < 2e-5
    shards = [
        tw.Experts(None, [s.shard(rows=own) for s in up], [s.shard(columns=own) for s in down], fused=fused)
        for own in (slice(0, 41), slice(41, WIDTH))
    ]
    assert error(sum(map(m.run, shards)), m.wanted()) < 2e-5


def test_grouped_linear(xp, rng):
    m, offsets = Mixture(rng, (9,), xp.device), np.array([1, 4, 4, 5, 8], np.int32)
    bias = rng.normal(size=(E, H)).astype(np.float32)
    h = tw.grouped_linear(xp(m.x), m.experts.up, xp(offsets), activation="gelu")
    y = tw.grouped_linear(h, tw.Stack(sources(m.down), device=xp.device), xp(offsets), xp(bias))
    m.ids, m.weights = np.array([[-1, 0, 0, 0, 2, 3, 3, 3, -1]]).T, np.ones((9, 1))
    assert error(xp.values(y), m.wanted(lambda gate, up: ACTIVATIONS["gelu"](gate) * up, None, bias)) < 2e-5
    assert not xp.values(y)[[0, 8]].any()


def test_a_plan_takes_stacks(rng):
    m = Mixture(rng)
    y = np.empty_like(m.x)
    arrays = {"x": m.x, "ids": m.ids, "weights": m.weights, "y": y}
    tensors = {name: tw.Tensor(array.ctypes.data, array.shape, array.dtype.name) for name, array in arrays.items()}
    tensors |= {"up": m.experts.up, "down": m.experts.down}
    plan = tw.Plan(tw.Context("cpu"), "moe", tw.abi.ExpertAttrs(activation=tw.abi.ACTIVATION_SILU), **tensors)
    workspace = np.empty(plan.workspace_size, np.uint8)
    plan.run(workspace=workspace.ctypes.data, workspace_size=workspace.size, **tensors)
    assert np.array_equal(y, m.run())
    with pytest.raises(TypeError, match="up is a Tensor; expected a Stack"):
        plan.run(**tensors | {"up": tensors["x"]})


@pytest.mark.parametrize(
    "name", ["logits", "x", "weights", "up_bias", "residual", "codes", "grouped x", "grouped codes"]
)
def test_a_backward_pass_raises(name):
    torch = pytest.importorskip("torch")
    shapes = {
        "logits": (3, 2),
        "x": (3, 8),
        "weights": (3, 2),
        "up_bias": (2, 16),
        "residual": (3, 8),
        "codes": (8, 8),
    }
    a = {own: torch.randn(shape, requires_grad=own == name.split()[-1]) for own, shape in shapes.items()}
    experts = tw.Experts(*[[tw.Source.from_dense(a["codes"])] * 2] * 3)
    ids, y = tw.route(a["logits"], 2)
    if name.startswith("grouped"):
        y = tw.grouped_linear(a["x"], experts.up, torch.tensor([0, 1, 3]))
    elif name != "logits":
        y = tw.moe(a["x"], experts, ids, a["weights"], up_bias=a["up_bias"], residual=a["residual"])
    with pytest.raises(RuntimeError, match=f"backward pass reached a result of Tilewright's .*{name.split()[-1]}"):
        y.sum().backward()


def test_misuse_is_named(rng):
    m = Mixture(rng)
    gate, up, down = sources(m.gate), sources(m.up), sources(m.down)
    dense = tw.Source.from_dense(m.up[0].values.astype(np.float16))
    spoilt = tw.Source.from_dense(np.full((WIDTH, H), np.nan, np.float32))
    out = np.full_like(m.x, 5)
    for kind, words, action in [
        (TypeError, "up is a Source; expected a sequence", lambda: tw.Experts(gate, up[0], down)),
        (TypeError, r"gate\[1\] is a ndarray", lambda: tw.Experts([gate[0], m.x], up[:2], down[:2])),
        (ValueError, "down has 3 sources; expected 4", lambda: tw.Experts(gate, up, down[:3])),
        (ValueError, "sources has 0 sources", lambda: tw.Stack([])),
        (ValueError, r"expected \(H, I\) = \(128, 96\)", lambda: tw.Experts(gate, up, up)),
        (ValueError, "pass None for gate", lambda: tw.Experts(gate, up, down, fused="halves")),
        (ValueError, "leave up out", lambda: tw.Stack(gate, up=up, fused="halves")),
        (ValueError, "fused is True", lambda: tw.Stack(gate, fused=True)),
        (
            tw.Error,
            r"^up\[3\] has type float16, but gate\[0\] has int4",
            lambda: tw.Experts(gate, [*up[:3], dense], down),
        ),
        (tw.Error, r"^up\[0\]: values\[0, 0\] is nan", lambda: tw.Experts(gate, [spoilt] * E, down)),
        (TypeError, "experts is a Stack", lambda: m.run(m.experts.up)),
        (TypeError, "stack is a Experts", lambda: tw.grouped_linear(m.x, m.experts, m.ids)),
        (ValueError, "ids has shape", lambda: tw.moe(m.x, m.experts, m.ids[1:], m.weights)),
        (ValueError, "activation is 'swiglu'", lambda: m.run(activation="swiglu", out=out)),
        (ValueError, "limit is 0", lambda: m.run(limit=0, out=out)),
        (tw.Error, "FP8 activations", lambda: m.run(compute="fp8", out=out)),
        (tw.Error, "down_bias has shape", lambda: m.run(down_bias=m.x, out=out)),
        (ValueError, "top_k is 17", lambda: tw.route(m.x, 17)),
        (ValueError, "scoring is 'tanh'", lambda: tw.route(m.x, 2, scoring="tanh")),
        (ValueError, "scale is 0", lambda: tw.route(m.x, 2, scale=0)),
        (ValueError, "logits has no dimensions", lambda: tw.route(np.zeros((), np.float32), 1)),
        (tw.Error, "kept_groups is 0", lambda: tw.route(m.x, 2, groups=4)),
    ]:
        with pytest.raises(kind, match=words):
            action()
    assert (out == 5).all()
    m.experts.close()
    assert m.experts.up.closed and m.experts.down.closed
    with pytest.raises(ValueError, match="experts is a Experts that has been closed"):
        m.run()
