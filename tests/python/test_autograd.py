"""A derivative through any result is right or raises, and forward calls work whatever requires a gradient."""

import gc
import weakref

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, sparse

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")
forward_ad = torch.autograd.forward_ad

REFUSED = "backward pass reached a result of Tilewright's"
SHAPES = {
    **dict.fromkeys(["x", "residual", "y_gradient"], (4, 64)),
    **dict.fromkeys(["bias", "smoothing", "weight"], (64,)),
    **dict.fromkeys(["alpha", "beta", "ortho_alpha", "scales", "k_scale", "v_scale", "sinks"], (1,)),
    **dict.fromkeys(["q", "key", "value"], (4, 1, 64)),
    **dict.fromkeys(["key_cache", "value_cache"], (2, 4, 1, 64)),
    **dict.fromkeys(["cosines", "sines"], (4, 8)),
    "w": (64, 64),
    "x_scales": (4,),
}


class Inputs:
    """Each name of SHAPES is a positive float32 tensor."""

    def __init__(self, rng, device):
        self.device = device
        for name, shape in SHAPES.items():
            setattr(self, name, torch.from_numpy(rng.uniform(0.5, 1, shape).astype("f4")).to(device))
        self.packed = Layer(rng, 64, 64, 32).weight(device, ortho=sparse(rng, (64, 64))[0])
        self.rows = self.integers([0, 1, 2, 3])

    def integers(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def zeros(self, *shape, dtype=torch.float32):
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def attend(self, *caches, **options):
        indices = map(self.integers, ([[0]], [4], [0, 4]))
        return tw.paged_attention(self.q.half(), *caches, *indices, **options)


def written(array, write):
    """The array itself, and not what the call returns."""
    write(array)
    return array


def through_cache(a, dtype, scaled=False):
    caches = [a.zeros(2, 4, 1, 64, dtype=dtype) for _ in range(2)]
    scales = {"k_scale": a.k_scale, "v_scale": a.v_scale} if scaled else {}
    tw.kv_write(a.key, a.value, *caches, a.rows, **scales)
    return a.attend(*(tw.copy(cache[:]) for cache in caches))


def turned(a):
    fused = torch.cat([a.q, a.key], 1)
    tw.rotary(fused[:, :1], fused[:, 1:], a.rows, a.cosines, a.sines)
    return fused


def in_int8(a, **options):
    codes, scales = tw.quantize_rows(a.x, smoothing=a.smoothing, **options)
    return tw.linear(codes, a.packed, x_scales=scales)


def with_fp8_scales(a):
    caches = [cache.to(torch.float8_e4m3fn) for cache in (a.key_cache, a.value_cache)]
    return a.attend(*caches, k_scale=a.k_scale, v_scale=a.v_scale)


# A call, and the inputs that its result depends on.
CALLS = {
    "linear": (
        lambda a: tw.linear(a.x, a.packed, a.bias, "relu", a.residual, smoothing=a.smoothing),
        "x bias residual smoothing",
    ),
    "linear-scalars": (
        lambda a: tw.linear(a.x, a.packed, alpha=a.alpha, ortho_alpha=a.ortho_alpha),
        "alpha ortho_alpha",
    ),
    "linear-a8": (lambda a: tw.linear(a.x, a.packed, compute="a8", x_scales=a.x_scales), "x x_scales"),
    "linear-norm": (lambda a: tw.linear(a.x, a.packed, norm_weight=a.weight), "x weight"),
    "linear_backward": (lambda a: tw.linear_backward(a.y_gradient, a.packed, a.ortho_alpha), "y_gradient ortho_alpha"),
    "linear-dense": (lambda a: tw.linear(a.x, a.w, dropout=0.5, seed=1, return_mask=True)[0], "x w"),
    "linear-out": (lambda a: written(a.zeros(4, 64), lambda y: tw.linear(a.x, a.w, out=y)), "x w"),
    "linear-beta": (
        lambda a: written(a.residual * 1, lambda y: tw.linear(a.x, a.w, out=y, beta=a.beta)),
        "residual beta",
    ),
    "linear-view": (lambda a: written(a.zeros(8, 64), lambda y: tw.linear(a.x, a.w, out=y[4:])), "x"),
    "quantize_rows": (in_int8, "x smoothing"),
    "quantize_rows-static": (lambda a: in_int8(a, scales=a.scales), "scales"),
    "epilogue": (lambda a: tw.epilogue(a.x, a.bias, residual=a.residual, alpha=a.alpha), "x bias residual alpha"),
    "epilogue-in-place": (lambda a: written(a.x * 1, lambda y: tw.epilogue(y, a.bias, "gelu", out=y)), "x bias"),
    "epilogue_backward-x": (lambda a: tw.epilogue_backward(a.y_gradient, a.x, a.bias, "silu")[0], "y_gradient x bias"),
    "epilogue_backward-bias": (lambda a: tw.epilogue_backward(a.y_gradient, a.x, a.bias, "silu")[1], "y_gradient x"),
    "copy": (lambda a: tw.copy(a.x, dtype="float16"), "x"),
    "copy-out": (lambda a: written(a.residual * 1, lambda y: tw.copy(a.x, y)), "x residual"),
    "gather": (lambda a: tw.gather(a.x, a.rows), "x"),
    "rms_norm": (lambda a: tw.rms_norm(a.x, a.weight, residual=a.residual), "x weight residual"),
    "rms_norm-sum": (lambda a: tw.rms_norm(a.x, residual=a.residual, return_sum=True)[1], "x residual"),
    "rms_norm-sum_out": (lambda a: written(a.zeros(4, 64), lambda v: tw.rms_norm(a.x, sum_out=v)), "x"),
    "rotary": (turned, "q key cosines sines"),
    "attention": (lambda a: a.attend(a.key_cache.half(), a.value_cache.half()), "q key_cache value_cache"),
    "attention-lse": (lambda a: a.attend(a.key_cache.half(), a.value_cache.half(), return_lse=True)[1], "q key_cache"),
    "attention-sinks": (lambda a: a.attend(a.key_cache.half(), a.value_cache.half(), sinks=a.sinks), "sinks"),
    "attention-fp8": (with_fp8_scales, "k_scale v_scale"),
    "kv_write": (lambda a: through_cache(a, torch.float16), "key value"),
    "kv_write-fp8": (lambda a: through_cache(a, torch.float8_e4m3fn, True), "key k_scale"),
    "kv_write-uint8": (lambda a: through_cache(a, torch.uint8, True), "key value v_scale"),
    "kv_copy": (lambda a: written(a.key_cache * 1, lambda c: tw.kv_copy(c, None, a.rows[None, :2])), "key_cache"),
}
CASES = [(call, name) for call, (_, names) in CALLS.items() for name in names.split()]


@pytest.mark.parametrize(("call", "name"), CASES)
def test_a_backward_pass_raises(device, rng, call, name):
    inputs, function = Inputs(rng, device), CALLS[call][0]
    plain = function(inputs)  # The next call then looks like a repeat.
    leaf = getattr(inputs, name).requires_grad_()
    y = function(inputs)
    assert torch.equal(y, plain) and not plain.requires_grad
    with pytest.raises(RuntimeError, match=REFUSED):
        torch.autograd.grad(leaf.sum() + y.sum(), leaf)
    with torch.no_grad():
        assert not function(inputs).requires_grad
    with pytest.raises(RuntimeError, match=REFUSED):
        (leaf.sum() + function(inputs).sum()).backward()


@pytest.mark.parametrize(("call", "name"), CASES)
def test_a_tangent_raises(rng, call, name):
    inputs, function = Inputs(rng, "cpu"), CALLS[call][0]
    plain, primal = function(inputs), getattr(inputs, name)
    with forward_ad.dual_level(), torch.no_grad():
        assert torch.equal(function(inputs), plain)
        setattr(inputs, name, forward_ad.make_dual(primal, torch.ones_like(primal)))
        with pytest.raises(NotImplementedError, match="has a tangent"):
            function(inputs)


def test_the_refusal_names_its_cause_and_spares_other_gradients(rng):
    a = Inputs(rng, "cpu")
    x, later = a.x.requires_grad_()[1:], a.weight.requires_grad_()
    y = tw.linear(x, a.packed, a.bias.requires_grad_())
    with pytest.raises(RuntimeError, match="Tilewright's linear, which has no gradient for x and bias; detach"):
        torch.autograd.grad((x + y).sum(), x)
    assert torch.equal(torch.autograd.grad((y * later).sum(), later)[0], y.sum(0))
    (x + tw.linear(x.detach(), a.packed)).sum().backward()
    assert (a.x.grad[1:] == 1).all() and tw.argmax(x).tolist() == x.argmax(1).tolist()


@pytest.mark.parametrize("name", ["scales", "values"])
def test_a_weight_remembers_the_tensors_that_it_was_made_from(rng, name):
    layer, (indptr, columns, values) = Layer(rng), sparse(rng, (72, 256))[0]
    floats, x = {"scales": torch.from_numpy(layer.scales), "values": torch.from_numpy(values)}, torch.ones(2, 256)
    leaf = floats[name].requires_grad_()
    weight = tw.Weight.from_codes(layer.codes, floats["scales"], layer.zeros, ortho=(indptr, columns, floats["values"]))
    with torch.no_grad():
        plain = tw.linear(x, weight)
    with pytest.raises(RuntimeError, match=f"no gradient for the .*'s {name}"):
        (leaf.sum() + tw.linear(x, weight).sum()).backward()
    leaf.requires_grad_(False)
    assert np.array_equal(tw.linear(x, weight).numpy(), plain.numpy())


def test_a_quantized_parameter_is_a_constant():
    assert not tw.linear(torch.ones(2, 32), tw.quantize(torch.nn.Linear(32, 8).weight)).requires_grad


def test_a_decoder_runs_on_split_views_of_what_requires_a_gradient(device, rng):
    a = Inputs(rng, device)

    def decode():
        x, layers = a.x, [pair.unbind() for pair in a.zeros(2, 2, 2, 4, 1, 64, dtype=torch.half)]
        for caches in layers:
            q, key, value = tw.linear(tw.rms_norm(x, a.weight), a.w.repeat(3, 1) / 64).view(4, 3, 64).split(1, 1)
            tw.rotary(q, key, a.rows, a.cosines, a.sines)
            tw.kv_write(key, value, *caches, a.rows)
            a.q = q
            x = a.attend(*caches).view(4, 64)
        return x

    plain = decode()
    a.weight.requires_grad_()
    y = decode()
    assert torch.equal(y, plain)
    with pytest.raises(RuntimeError, match=REFUSED):
        y.sum().backward()


def test_a_write_reaches_older_views_and_saved_tensors(rng):
    a = Inputs(rng, "cpu")
    buffer, scale = a.zeros(8, 64), a.bias.requires_grad_()
    view, product = buffer[4:], buffer * scale
    tw.copy(a.x.requires_grad_(), buffer[4:])
    with pytest.raises(RuntimeError, match=REFUSED):
        (a.x + view).sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_an_out_that_autograd_cannot_follow_is_left_alone():
    x, leaf = torch.ones(2, 8, requires_grad=True), torch.zeros(4, 8, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.zeros(2, 8)
    for words, out in [("out requires a gradient and is a leaf", leaf[2:]), ("out was made in inference mode", frozen)]:
        with pytest.raises(ValueError, match=words):
            tw.copy(x, out)
        assert not out.any()
        with torch.no_grad():
            assert tw.copy(x, out).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.uint8])
def test_a_caches_history_ends_with_it(dtype):
    key, caches = torch.ones(1, 1, 8, requires_grad=True), torch.zeros(2, 1, 4, 1, 8, dtype=dtype)
    for _ in range(100):
        tw.kv_write(key, key, caches[0], caches[1], torch.arange(1))
    watched = weakref.ref(key)
    del key, caches
    gc.collect()
    assert watched() is None


def test_pytorchs_transforms_raise(rng):
    a = Inputs(rng, "cpu")

    def function(x):
        return (x + tw.linear(x, a.packed)).sum()

    function(a.x)
    for transform in (torch.func.grad, torch.func.jacrev, torch.func.jacfwd, torch.func.hessian):
        with pytest.raises((TypeError, NotImplementedError), match=r"^x (is no plain|has a tangent)"):
            transform(function)(a.x)


def test_jaxs_transforms_raise():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.ones((2, 8), "f4"), jax.devices("cpu")[0])
    for name, function in [
        ("x", lambda v: tw.linear(v, x)),
        ("w", lambda v: tw.linear(np.ones((2, 8), "f4"), v)),
        ("bias", lambda v: tw.epilogue(x, v[0])),
        ("alpha", lambda v: tw.epilogue(x, alpha=v[0, 0])),
    ]:
        function(x)
        with pytest.raises(TypeError, match=f"^{name} is traced by JAX"):
            jax.grad(lambda v, function=function: v.sum() + function(v).sum())(x)
        with pytest.raises(TypeError, match=f"^{name} is traced by JAX"):
            jax.jvp(function, (x,), (x,))


@pytest.mark.parametrize("inner", ["jvp", "grad", "vmap"])
def test_an_outer_tangent_is_refused(rng, inner):
    module, x = twt.Linear(Layer(rng, 64, 64, 32).source()), torch.ones(2, 64)

    def nested(function, outer):
        def scaled(factor):
            return (factor * function(outer)).sum()

        if inner == "jvp":
            return torch.func.jvp(scaled, (x,), (x,))[1]
        return getattr(torch.func, inner)(scaled)(x)

    for name, function in [
        ("x", twt.epilogue),
        ("bias", lambda v: twt.epilogue(x, v[0])),
        ("residual", lambda v: twt.epilogue(x, residual=v)),
        ("x", module),
        ("residual", lambda v: module(x, v)),
    ]:
        with pytest.raises(NotImplementedError, match=f"{name} has a tangent"):
            torch.func.jvp(lambda v, function=function: nested(function, v), (x,), (x,))


def test_an_outer_tangent_is_refused_in_compiled_code():
    def twice(x):
        def inner(outer):
            return torch.func.jvp(lambda factor: factor * twt.epilogue(outer), (x,), (x,))[1]

        return torch.func.jvp(inner, (x,), (x,))[1]

    with pytest.raises(NotImplementedError, match="x has a tangent"):
        torch.compile(twice, backend="aot_eager")(torch.ones(2, 8))


def test_a_constant_passes_through_the_epilogue_under_jvp():
    x = torch.ones(2, 8)
    assert torch.equal(torch.func.jvp(lambda v: v * twt.epilogue(x, alpha=3.0), (x,), (x,))[1], 3 * x)


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_call_in_compiled_code_raises_too(rng):
    a = Inputs(rng, "cpu")
    y = torch.compile(lambda x: x + tw.linear(x, a.packed), backend="aot_eager")(a.x.requires_grad_())
    assert torch.equal(y, a.x + tw.linear(a.x, a.packed))
    with pytest.raises(RuntimeError, match=REFUSED):
        y.sum().backward()


@pytest.mark.gpu
def test_a_graph_captures_calls_on_what_requires_a_gradient(rng):
    a, graph = Inputs(rng, "cuda:0"), torch.cuda.CUDAGraph()
    x, out = a.x.requires_grad_(), a.zeros(4, 64)
    with torch.cuda.graph(graph):
        tw.rms_norm(tw.linear(x, a.packed), out=out)
    with torch.no_grad():
        x.normal_()
        graph.replay()
        assert torch.equal(out, tw.rms_norm(tw.linear(x, a.packed)))
    with pytest.raises(RuntimeError, match=REFUSED):
        out.sum().backward()
