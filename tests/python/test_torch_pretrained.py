"""Quantizing and saving a transformers model."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
twt = pytest.importorskip("tilewright.torch")


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=40, **sizes)).eval()


def by_hand(model):
    model.lm_head = twt.Linear.from_linear(model.lm_head)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("quantize", [twt.quantize_model, lambda model: twt.quantize_model(model.model), by_hand])
def test_save_pretrained_says_why_not_and_writes_nothing(tmp_path, quantize):
    model, old, new = llama(), tmp_path / "old", tmp_path / "new"
    model.save_pretrained(old)
    before = contents(old)
    model.config.rms_norm_eps = 0.5
    quantize(model)
    for save in (
        lambda: model.save_pretrained(old),
        lambda: copy.deepcopy(model).save_pretrained(save_directory=new),
        lambda: model.save_pretrained(new, state_dict=model.state_dict()),
    ):
        with pytest.raises(NotImplementedError, match=r"cannot store Tilewright's 4-bit layers.*Use torch\.save"):
            save()
    assert contents(old) == before and not new.exists()


def test_the_way_that_the_refusal_names_works(tmp_path):
    model, loaded = (twt.quantize_model(llama(), "lm_head") for _ in range(2))
    torch.save(model.state_dict(), tmp_path / "model.pt")
    loaded.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
    tokens = torch.arange(5)[None]
    assert torch.equal(loaded(tokens).logits, model(tokens).logits)


def test_float_weights_are_saved_as_before(tmp_path):
    model, tokens = llama(), torch.arange(5)[None]
    quantized = twt.quantize_model(copy.deepcopy(model))
    model.save_pretrained(tmp_path / "float")
    quantized.save_pretrained(tmp_path / "given", state_dict=model.state_dict())
    for name in ("float", "given"):
        loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path / name)
        assert torch.allclose(loaded(tokens).logits, model(tokens).logits, atol=1e-6)


def test_quantize_model_says_which_experts_it_leaves(recwarn):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=40, num_hidden_layers=2, **sizes))
    model.front = torch.nn.Conv1d(4, 4, 3)
    share = 2 * 8 * 3 * 64 * 32 / sum(parameter.numel() for parameter in model.parameters())
    recwarn.clear()
    twt.quantize_model(copy.deepcopy(model), "experts")
    twt.quantize_model(llama())
    assert not recwarn
    twt.quantize_model(model)
    (warning,) = recwarn
    names = "model.layers.*.mlp.experts.gate_up_proj, model.layers.*.mlp.experts.down_proj."
    assert f"4 tensors of experts unquantized, which hold {share:.1%} of the model's parameters: {names}" in str(
        warning.message
    )
    assert warning.filename == __file__ and isinstance(model.lm_head, twt.Linear)
