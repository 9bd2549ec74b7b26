"""Training through frozen packed weights, against the same model with dense ones."""

import numpy as np
import pytest

import tilewright as tw
from models import TOKENS
from pretrained import logits, pair, plain, torch, twh
from reference import TOLERANCES, error

peft = pytest.importorskip("peft")
twt = pytest.importorskip("tilewright.torch")
TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def adapted(model, targets=TARGETS, **options):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=targets, **options))


def train(model, steps):
    ids, losses = torch.tensor([TOKENS], device=model.device), []
    optimizer = torch.optim.Adam([p for p in model.train().parameters() if p.requires_grad], 0.01)
    for _ in range(steps):
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    model.eval()
    return np.array(losses)


def gradients(model, names):
    ids = torch.tensor([TOKENS], device=model.device)
    model(ids, labels=ids, use_cache=False).loss.backward()
    return [model.get_parameter(name).grad.double().cpu().numpy() for name in names]


@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt_oss"])
def test_gradients_match_fp64(tmp_path, rng, device, monkeypatch, family):
    monkeypatch.setattr("tilewright.transformers._grouped._COLUMNS_AT_A_TIME", 40)
    monkeypatch.setattr(tw.Weight, "dequantize", None)  # No layer is ever dequantized for it.
    folder, dense = pair(tmp_path, rng, family)
    model = twh.from_pretrained(folder, device)
    names = [name for name, parameter in model.named_parameters() if parameter.requires_grad and "k_proj" not in name]
    wanted = gradients(plain(dense, torch.float64), names)
    assert max(map(error, gradients(model, names), wanted)) < 1e-4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_experts_in_16_bits(tmp_path, rng, device, dtype):
    """With fixed routes, since rounding would change a router's choices."""
    folder, dense = pair(tmp_path, rng, "mixtral", num_hidden_layers=1)
    ids, results = torch.tensor(rng.integers(0, 4, (9, 2))), []
    x, weights = (torch.tensor(rng.normal(size=(9, n))).to(getattr(torch, dtype)) for n in (64, 2))
    for model in (twh.from_pretrained(folder, device, dtype=dtype), plain(dense, torch.float64)):
        inputs = [tensor.to(model.device, model.dtype, copy=True).requires_grad_() for tensor in (x, weights)]
        y = model.model.layers[0].mlp.experts(inputs[0], ids.to(model.device), inputs[1])
        results.append([t.detach().double().cpu().numpy() for t in (y, *torch.autograd.grad(y, inputs, y.detach()))])
    assert max(map(error, *results)) < 4 * TOLERANCES[dtype]


def test_the_backward_pass_compiles(tmp_path, rng, device):
    model = twh.from_pretrained(pair(tmp_path, rng, "mixtral", num_hidden_layers=1)[0], device)
    block, x = model.model.layers[0].mlp, torch.randn(2, 5, 64, device=device, requires_grad=True)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    got, wanted = (torch.autograd.grad(run(x).square().sum(), x)[0].cpu().numpy() for run in (compiled, block))
    assert error(got, wanted) < 1e-5


@pytest.mark.parametrize(
    ("family", "targets", "reentrant"),
    [("llama", TARGETS, False), ("llama", "all-linear", True), ("mixtral", TARGETS[:4], False)],
)
def test_lora_learns_as_on_dense_weights(tmp_path, rng, device, family, targets, reentrant):
    folder, dense = pair(tmp_path, rng, family)
    base = peft.prepare_model_for_kbit_training(twh.from_pretrained(folder, device))
    base.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": reentrant})
    model = adapted(base, targets)
    losses, wanted = train(model, 8), train(adapted(plain(dense).to(device), targets), 8)
    assert losses[-1] < 0.9 * losses[0] and error(losses, wanted) < 0.01

    model.save_pretrained(tmp_path / "adapter")
    for base in (twh.from_pretrained(folder, device), plain(dense)):
        assert error(logits(peft.PeftModel.from_pretrained(base, tmp_path / "adapter")), logits(model)) < 1e-4


def test_a_merge_needs_dense_weights(tmp_path, rng, device):
    folder, _ = pair(tmp_path, rng)
    model = adapted(twh.from_pretrained(folder, device), init_lora_weights=False)
    wanted = logits(model)
    for safe in (False, True):
        with pytest.raises(AttributeError, match=r"To merge an adapter .* call model\.dequantize\(\) first"):
            model.merge_and_unload(safe_merge=safe)
    assert np.array_equal(logits(model), wanted)
    model.dequantize()
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert error(logits(plain(tmp_path / "merged")), wanted) < 1e-4


@pytest.mark.filterwarnings("ignore:.*(no parameter was matched|did not match any targeted)")
def test_an_adapter_of_experts_is_not_run_without_them(tmp_path, rng):
    folder, dense = pair(tmp_path, rng, "qwen3_moe")
    trained = adapted(plain(dense), init_lora_weights=False)
    trained.save_pretrained(tmp_path / "adapter")
    with pytest.raises(NotImplementedError, match=r"adapts experts, .* call model\.dequantize\(\) first"):
        peft.PeftModel.from_pretrained(twh.from_pretrained(folder), tmp_path / "adapter")
    model = peft.PeftModel.from_pretrained(twh.from_pretrained(folder).dequantize(), tmp_path / "adapter")
    assert error(logits(model), logits(trained)) < 1e-4


def test_transformers_own_adapters(tmp_path, rng):
    folder, _ = pair(tmp_path, rng)
    model, loaded = (twh.from_pretrained(folder, dtype="bfloat16") for _ in range(2))
    model.add_adapter(peft.LoraConfig(r=4, target_modules=TARGETS))
    losses = train(model, 4)
    model.save_pretrained(tmp_path / "adapter")
    loaded.load_adapter(tmp_path / "adapter")
    assert losses[-1] < losses[0] and np.array_equal(logits(loaded), logits(model))


def test_a_float_model_is_quantized_under_its_adapter(tmp_path, rng, device):
    model = adapted(plain(pair(tmp_path, rng)[1]).to(device))
    twt.quantize_model(model, skip=["lora_A", "lora_B", "lm_head"], group_size=32)
    losses = train(model, 4)
    model.save_pretrained(tmp_path / "adapter")
    assert losses[-1] < 0.9 * losses[0] and isinstance(model.model.model.layers[0].mlp.up_proj.base_layer, twt.Linear)
