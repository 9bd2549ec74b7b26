"""tilewright.torch: eagerly, compiled, and in CUDA graphs."""

import copy
import dataclasses
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, error, pack_nibbles, sparse

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")
prune = pytest.importorskip("torch.nn.utils.prune")
proxy_tensor = pytest.importorskip("torch.fx.experimental.proxy_tensor")
nn, forward_ad = torch.nn, torch.autograd.forward_ad


@pytest.fixture(autouse=True)
def _fresh(rng):
    torch.manual_seed(int(rng.integers(2**32)))
    torch.compiler.reset()


def mlp(device):
    return nn.Sequential(nn.Linear(256, 200), nn.GELU(), nn.Linear(200, 64, bias=False)).to(device, torch.half)


def distance(got, wanted):
    return error(got.detach().double().cpu().numpy(), wanted.detach().double().cpu().numpy())


def test_it_replaces_linear_layers(device):
    model = mlp(device)
    quantized = twt.quantize_model(copy.deepcopy(model), ortho_density=0.01)
    x = torch.randn(2, 3, 5, 256).to(device, torch.half).transpose(0, 1)
    assert 0.01 < distance(quantized(x), model(x)) < 0.15
    for index in (0, 2):
        model[index].weight.data.copy_(quantized[index].dequantize())
    assert distance(quantized(x), model(x)) < 2e-3
    assert quantized(x[:0]).shape == (0, 2, 5, 64)
    assert [type(layer) for layer in twt.quantize_model(model, skip=["2"])[::2]] == [twt.Linear, nn.Linear]


def test_it_moves_and_is_saved(device, rng):
    layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
    smoothing = rng.uniform(1, 2, 256).astype(np.float32)
    module = twt.Linear(layer.source(), torch.ones(72), ortho=csr, smoothing=smoothing).to(device).bfloat16()
    x, residual = torch.randn(4, 256).to(device), torch.randn(4, 72).to(device)
    y = module(x, residual)
    wanted = x.cpu().numpy() / smoothing @ (layer.values + dense).T + 1 + residual.cpu().numpy()
    assert error(y.cpu().numpy(), wanted) < 1e-5

    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    file.seek(0)
    state = torch.load(file, map_location=device, weights_only=True)
    loaded = twt.Linear(Layer(rng).source(), torch.zeros(72), device=device)
    loaded.load_state_dict(state)
    for other in (
        loaded,
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        copy.deepcopy(module).cpu().to(device),
    ):
        assert torch.equal(other(x, residual), y)

    with pytest.raises(ValueError, match="but the layer's is"):
        twt.Linear(Layer(rng, k=128).source(), torch.zeros(72)).load_state_dict(state)
    state["_extra_state"]["version"] = 2
    with pytest.raises(ValueError, match="has version 2"):
        loaded.load_state_dict(state)


def test_a_layer_of_the_first_format_loads(rng):
    """Never write this file again: users' layers are like it. Its y is an FP64 reference."""
    stored = torch.load(Path(__file__).parent / "data/layer_v1.pt", weights_only=False)
    loaded = twt.Linear(Layer(rng, 8, 64).source(), torch.zeros(8), activation="relu", ortho_alpha=0.5)
    loaded.load_state_dict(stored["state_dict"])
    for module in (loaded, stored["module"]):
        assert distance(module(stored["x"]), stored["y"]) < 1e-5


def test_a_saved_layer_with_overwritten_zeros_loads(rng):
    layer = Layer(rng)
    qzeros = pack_nibbles(layer.zeros.T - 1)
    qzeros[0, 0] = -1
    source = tw.Source.from_gptq(
        pack_nibbles(layer.codes).T, qzeros, layer.scales.T, writer="autogptq", trust_zeros=True
    )
    module, loaded = twt.Linear(source), twt.Linear(layer.source())
    state = saved(module.state_dict())
    state["_extra_state"]["sources"][0]["trust_zeros"] = False  # As the first release saved it.
    loaded.load_state_dict(state)
    x = torch.randn(3, 256)
    assert torch.equal(loaded(x), module(x))


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_a_new_ortho_stream_is_saved(device, rng):
    layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
    module, loaded = (twt.Linear(layer.source(), device=device, ortho_alpha=0.5) for _ in range(2))
    earlier, x = module.state_dict(), torch.randn(4, 256, device=device)
    module.ortho = csr
    module.ortho[2].zero_()
    with pytest.raises(tw.Error, match="columns"):
        module.ortho = (csr[0], csr[1] + 256, csr[2])
    loaded.load_state_dict(saved(module.state_dict()))
    for other in (module, loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert error(other(x).cpu().numpy(), x.cpu().numpy() @ (layer.values + dense / 2).T) < 1e-5
        assert error(other.dequantize().numpy(), layer.values + dense / 2) < 1e-6
    module.ortho = None
    loaded.load_state_dict(earlier)
    for other in (loaded, copy.deepcopy(module)):
        assert other.ortho is None and error(other.dequantize().numpy(), layer.values) < 1e-6
    assert not any(isinstance(getattr(module, name), tw.Weight) for name in dir(module) if name[0] != "_")


def test_a_shallow_copy_leaves_the_original_alone(device, rng):
    module = twt.Linear(Layer(rng).source(), torch.randn(72), device=device)
    x = torch.randn(4, 256, device=device, requires_grad=True)  # Such an x takes the way through the token.
    y, other = module(x), copy.copy(module)
    assert torch.equal(other(x), y) and other.bias.data_ptr() == module.bias.data_ptr()
    other.ortho = sparse(rng, (72, 256))[0]
    other.cpu().half()
    assert torch.equal(module(x), y)
    del other
    assert torch.equal(module(x), y)


def test_numpy_scalars_stay_out_of_the_state(rng):
    layer, x = Layer(rng, group_size=np.int64(128)), torch.randn(4, 256)
    by_hand = dataclasses.replace(layer.source(), shape=(np.int32(72), np.int32(256)), trust_zeros=np.False_)
    for source in (layer.source(), by_hand):
        module, loaded = twt.Linear(source, gated=np.True_), twt.Linear(Layer(rng).source(), gated=True)
        loaded.load_state_dict(saved(module.state_dict()))
        assert torch.equal(loaded(x), module(x))


def test_a_layer_names_what_is_wrong(rng):
    layer = Layer(rng)
    module, ortho = twt.Linear(layer.source()), layer.weight(ortho=sparse(rng, (72, 256))[0]).ortho
    with pytest.raises(ValueError, match=r"\(72, 256\) and gated, but the layer's is \(72, 256\) and not gated"):
        module.load_state_dict(twt.Linear(layer.source(), gated=True).state_dict())
    with pytest.raises(TypeError, match=r"ortho is a Ortho; expected \(indptr"):
        twt.Linear(layer.source(), ortho=ortho)
    with pytest.raises(ValueError, match="x has no dimensions"):
        module(torch.ones(()))
    with pytest.raises(TypeError, match="ortho_alpha is tensor"):
        twt.Linear(layer.source(), ortho_alpha=torch.tensor(0.5))


def test_a_layer_checks_its_options_at_once(rng):
    source, model = Layer(rng).source(), mlp("cpu")
    for words, options in [
        ("activation is 'tanh'", {"activation": "tanh"}),
        (r"bias has shape \(3,\); expected \(72,\)", {"bias": torch.zeros(3)}),
        (r"smoothing has shape \(3,\); expected \(256,\)", {"smoothing": np.ones(3, "f4")}),
    ]:
        with pytest.raises(ValueError, match=words):
            twt.Linear(source, **options)
    with pytest.raises(ValueError, match="compute is 'int8'"):
        twt.quantize_model(model, compute="int8")
    assert not names(model, twt.Linear)


def test_an_operand_without_memory_is_refused(rng):
    module, x = twt.Linear(Layer(rng).source()), torch.ones(2, 256, requires_grad=True)
    with pytest.raises(ValueError, match="bias is on the device meta"):
        twt.epilogue(x, torch.ones(256, device="meta"))
    with pytest.raises(ValueError, match="residual is on the device meta"):
        module(x, torch.ones(2, 72, device="meta"))


def test_tracers_see_the_layer(rng):
    module, other = (twt.Linear(Layer(rng).source(), torch.randn(72)) for _ in range(2))
    example, x = torch.randn(2, 4, 256)
    assert torch.equal(proxy_tensor.make_fx(module)(example)(x), module(input=x))
    if hasattr(torch.jit, "trace"):
        assert torch.equal(torch.jit.trace(lambda x: module(input=x), example)(x), module(x))
    tensors = dict(other.named_parameters()) | dict(other.named_buffers())
    assert torch.equal(torch.func.functional_call(module, tensors, x), other(x))


def test_a_copied_token_stands_for_no_other_layer(rng):
    modules, x = [twt.Linear(Layer(rng).source()) for _ in range(20)], torch.ones(1, 256, requires_grad=True)
    strays = []
    for _ in range(10):
        for module in modules:
            module.ortho = None  # It frees the old token, whose address is soon taken again.
            strays.append(module.token.clone())
    for stray in strays:
        with pytest.raises(RuntimeError, match="copied or moved behind its back"):
            torch.func.functional_call(modules[0], {"token": stray}, x)
    assert torch.equal(modules[0](x), modules[0].share_memory()(x))


@pytest.mark.parametrize("shape", [(3, 2, 72), (6, 72), (72,), (2, 3, 71), ()])
def test_the_residual_has_the_results_shape(rng, shape):
    with pytest.raises(ValueError, match=r"residual has shape .* the result, \(2, 3, 72\)"):
        twt.Linear(Layer(rng).source())(torch.ones(2, 3, 256), torch.ones(shape))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_it_follows_autocast(device, rng, dtype, compiles):
    module, x = twt.Linear(Layer(rng).source(), torch.randn(72), device=device), torch.randn(4, 256, device=device)
    run = torch.compile(module, fullgraph=True) if compiles else module
    with torch.autocast(x.device.type, dtype):
        y = run(x)
    assert y.dtype == dtype and torch.equal(y, module(x.to(dtype)))
    assert run(x).dtype == torch.float32


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_behind_layers_that_train(device, dynamic):
    model = twt.quantize_model(nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 64), nn.LayerNorm(64)).to(device))
    x = torch.randn(2, 3, 256, device=device)
    y = torch.compile(model, fullgraph=True, dynamic=dynamic)(x)
    assert distance(y, model(x)) < 1e-5
    got, wanted = (torch.autograd.grad(own[..., 0].sum(), model[0].weight)[0] for own in (y, model(x)))
    assert distance(got, wanted) < 1e-4


def test_forward_derivatives_are_refused(rng):
    module, x, bias = twt.Linear(Layer(rng).source()), torch.ones(2, 256), torch.ones(256)
    for name, function, point in [
        ("x", twt.epilogue, x),
        ("bias", lambda bias: twt.epilogue(x, bias), bias),
        ("residual", lambda residual: twt.epilogue(x, residual=residual), x),
        ("x", module, x),
    ]:
        with pytest.raises(NotImplementedError, match=f"{name} has a tangent"):
            torch.func.jvp(function, (point,), (point,))
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=f"{name} has a tangent"):
            function(forward_ad.make_dual(point, point))
    y = twt.epilogue(x.requires_grad_())
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="y_gradient has a tangent"):
        y.backward(forward_ad.make_dual(torch.ones(2, 256), torch.ones(2, 256)))


@pytest.mark.parametrize("name", ["alpha", "dropout", "slope"])
def test_the_epilogues_numbers_are_no_tensors(name):
    with pytest.raises(TypeError, match=f"{name} is tensor.*expected a number"):
        twt.epilogue(torch.ones(2, 8), None, "leaky_relu", **{name: torch.tensor(0.5)})


def nested():
    def block():
        return nn.ModuleDict({"mlp": nn.ModuleDict({"up": nn.Linear(32, 8)}), "out": nn.Linear(32, 8)})

    return nn.ModuleDict({"a": block(), "b": block(), "a2": nn.Linear(32, 8)})


def names(model, kind):
    return {name for name, layer in model.named_modules(remove_duplicate=False) if type(layer) is kind}


@pytest.mark.parametrize(
    ("skip", "kept"),
    [
        ("a", {"a.mlp.up", "a.out"}),
        (["mlp"], {"a.mlp.up", "b.mlp.up"}),
        (["mlp.up", "a2"], {"a.mlp.up", "b.mlp.up", "a2"}),
        (["b.mlp", "out"], {"b.mlp.up", "a.out", "b.out"}),
    ],
)
def test_skip_takes_layers_and_containers(skip, kept):
    for given in (skip, (name for name in ([skip] if isinstance(skip, str) else skip))):
        assert names(twt.quantize_model(nested(), given), nn.Linear) == kept


def test_a_shared_layer_stays_shared_and_all_see_the_calibration():
    model = nested()
    model["b"]["out"], model["c"] = model["a"]["out"], model["a2"]
    twt.quantize_model(model, "c", calibration=(torch.randn(4, 32) for _ in range(2)))
    assert names(model, nn.Linear) == {"a2", "c"} and model["b"]["out"] is model["a"]["out"]


def test_a_refused_model_stays_whole():
    pruned, hooked, patched = nested(), nested(), nested()
    prune.random_unstructured(pruned["a2"], "weight", 0.5)
    hooked["a2"].register_state_dict_pre_hook(print)
    patched["a2"].forward = torch.relu
    for kind, words, model, skip in [
        (ValueError, "skip has 'lp'", nested(), ["out", "lp"]),
        (TypeError, "a name in skip is a int", nested(), [0]),
        (TypeError, "use Linear.from_linear", nn.Linear(32, 8), ()),
        (ValueError, "'a2' computes its parameters", pruned, ()),
        (ValueError, "'a2' has state_dict hooks", hooked, ()),
        (ValueError, "'a2' has .* a patched forward", patched, ()),
    ]:
        with pytest.raises(kind, match=words):
            twt.quantize_model(model, skip)
        assert not names(model, twt.Linear)


def test_hooks_and_the_training_flag_are_kept():
    model, x = nn.Sequential(nn.Linear(32, 32).eval(), nn.Linear(32, 8)), torch.randn(4, 32)
    handles = [
        model[0].register_forward_pre_hook(lambda _, args, kwargs: ((-args[0],), kwargs), with_kwargs=True),
        model[0].register_forward_hook(lambda _, args, y: y + 1),
    ]
    twt.quantize_model(model)
    assert [layer.training for layer in model] == [False, True]
    hooked = model[0](x)
    for handle in handles:
        handle.remove()
    assert torch.equal(hooked, model[0](-x) + 1)


def test_pytorchs_transformer_still_runs():
    model, x = nn.Transformer(32, 2, 1, 1, 64, batch_first=True).eval(), torch.randn(2, 5, 32)
    quantized = twt.quantize_model(copy.deepcopy(model))
    assert names(quantized, twt.Linear) == {"decoder.layers.0.linear1", "decoder.layers.0.linear2"}
    with torch.no_grad():
        assert 0 < distance(quantized(x, x), model(x, x)) < 0.1


def test_layers_share_their_compiled_code(device):
    models = [twt.quantize_model(mlp(device)) for _ in range(3)]
    mode = "default" if device == "cpu" else "reduce-overhead"
    with torch.no_grad():
        for count, model in enumerate(models):
            compiled = torch.compile(model, fullgraph=True, dynamic=True, mode=mode)
            with torch.compiler.set_stance("fail_on_recompile" if count else "default"):
                for rows in (3, 3, 3, 40):
                    x = torch.randn(rows, 256).to(device, torch.half)
                    assert distance(compiled(x), model(x)) < 2e-3


@pytest.mark.parametrize("compiles", [False, True])
def test_the_epilogue_trains(device, compiles):
    def fused(x, bias, residual):
        return twt.epilogue(x, bias, "silu", 0.25, residual=residual, gated=True, alpha=2.0)

    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(2, 3, 20, 64), 64, (2, 3, 20, 32)]]
    y = (torch.compile(fused, fullgraph=True) if compiles else fused)(*inputs)
    x, bias, residual = exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    kept = y != inputs[2]
    assert 0.7 < kept.float().mean() < 0.8
    gate, up = (x + bias).chunk(2, -1)
    wanted = 2 * nn.functional.silu(gate) * up * kept / 0.75 + residual
    outer = torch.randn_like(y) * (kept | ((nn.functional.silu(gate) * up).abs() > 1e-5))  # A tiny term hides its fate.
    gradients = torch.autograd.grad(y, inputs, outer), torch.autograd.grad(wanted, exact, outer.double())
    assert all(distance(*pair) < 1e-5 for pair in [(y, wanted), *zip(*gradients, strict=True)])


def test_dropout_follows_the_generator_and_the_mode(device):
    x = torch.ones(50, 50, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = twt.epilogue(x, dropout=0.5), twt.epilogue(x, dropout=0.5)
    torch.manual_seed(1)
    assert torch.equal(first, twt.epilogue(x, dropout=0.5)) and not torch.equal(first, second)
    assert torch.equal(twt.epilogue(x, dropout=0.5, training=False), x)
    first.sum().backward()
    assert torch.equal(x.grad, first)


@pytest.mark.gpu
def test_a_graph_replays_the_model_and_draws_new_masks():
    model, x = twt.quantize_model(mlp("cuda")), torch.zeros(8, 256, device="cuda", dtype=torch.half)
    graph, masks = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        y = model(x)
        dropped = twt.epilogue(y, dropout=0.5)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, model(x))
        masks.append(dropped == 0)
    assert not torch.equal(*masks)
