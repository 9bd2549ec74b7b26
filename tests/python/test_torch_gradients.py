"""The gradients of tilewright.torch.Linear, against autograd in FP64."""

import numpy as np
import pytest

from reference import TOLERANCES, Layer, error, sparse

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional
ACTIVATIONS = {
    None: lambda v: v,
    "gelu": F.gelu,
    "gelu_tanh": lambda v: F.gelu(v, approximate="tanh"),
    "leaky_relu": F.leaky_relu,
    "relu": F.relu,
    "relu_squared": lambda v: F.relu(v) ** 2,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
}


def errors(rng, device, activation, gated, dtype, wrap=lambda module: module, **options):
    """Those of the gradients of x, the bias and the residual."""
    layer, (csr, dense) = Layer(rng), sparse(rng, (72, 256))
    smoothing = rng.uniform(0.5, 2, 256).astype("f4")
    options |= {"ortho": csr, "ortho_alpha": 0.5, "smoothing": smoothing, "activation": activation, "gated": gated}
    module = twt.Linear(layer.source(), torch.tensor(rng.normal(size=72)).float(), device=device, **options)
    widths = (256, module.out_features, module.out_features)
    x, residual, outer = (torch.tensor(rng.normal(size=(3, 7, n))).to(device, getattr(torch, dtype)) for n in widths)
    inputs = [tensor.requires_grad_() for tensor in (x, module.bias, residual)]
    got = torch.autograd.grad(wrap(module)(x, residual), inputs, outer)
    assert [gradient.dtype for gradient in got] == [tensor.dtype for tensor in inputs]

    x, bias, residual = exact = [tensor.detach().double().cpu().requires_grad_() for tensor in inputs]
    sums = x / torch.tensor(smoothing) @ torch.tensor(layer.values + dense / 2).T + bias
    y = ACTIVATIONS[activation](sums[..., :36]) * sums[..., 36:] if gated else ACTIVATIONS[activation](sums)
    wanted = torch.autograd.grad(y + residual, exact, outer.double().cpu())
    return [error(own.double().cpu().numpy(), theirs.numpy()) for own, theirs in zip(got, wanted, strict=True)]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_stage(rng, device, activation, gated):
    assert max(errors(rng, device, activation, gated, "float32")) < TOLERANCES["float32"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("activation", "gated"), [(None, False), ("silu", True)])
def test_16_bits(rng, device, dtype, activation, gated):
    assert max(errors(rng, device, activation, gated, dtype)) < 2 * TOLERANCES[dtype]


def test_mode_a8_passes_the_gradient_through_its_rounding(rng, device):
    assert max(errors(rng, device, "silu", True, "float16", compute="a8")) < 0.04


def test_compiled(rng, device):
    def compiled(module):
        return torch.compile(module, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")

    assert max(errors(rng, device, "silu", True, "float32", compiled)) < TOLERANCES["float32"]


def test_a_plain_layer_saves_no_tensor_and_follows_autocast(rng, device):
    layer, saved = Layer(rng), []
    with torch.inference_mode():
        module = twt.Linear(layer.source(), device=device)
    x = torch.ones(5, 256, device=device, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, print), torch.autocast(x.device.type, torch.bfloat16):
        module(x).sum().backward()
        module(x[:0]).sum().backward()
    assert not saved and error(x.grad.cpu().numpy(), np.ones((5, 72)) @ layer.values) < TOLERANCES["bfloat16"]


def test_what_has_no_gradient_raises(rng):
    module, x = twt.Linear(Layer(rng).source(), activation="silu"), torch.ones(2, 256, requires_grad=True)
    (first,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        first.sum().backward()
    y = module(x)
    module.ortho = sparse(rng, (72, 256))[0]
    with pytest.raises(RuntimeError, match="has changed or is gone"):
        y.sum().backward()
