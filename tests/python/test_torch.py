"""tilewright.torch: eagerly, compiled, and in CUDA graphs."""

import copy
import io
import pickle

import numpy as np
import pytest

from reference import Layer, error, sparse

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")
nn = torch.nn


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
        model[index].weight.data.copy_(torch.from_numpy(quantized[index].packed.dequantize()))
    assert distance(quantized(x), model(x)) < 2e-3
    assert quantized(x[:0]).shape == (0, 2, 5, 64)
    assert [type(layer) for layer in twt.quantize_model(model, skip=["2"])[::2]] == [twt.Linear, nn.Linear]
    with pytest.raises(RuntimeError, match="autograd"):
        quantized(x.requires_grad_()).sum().backward()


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
