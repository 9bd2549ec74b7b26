"""Layers of a real mixture of experts, against transformers. Only their own bytes of the checkpoint are downloaded."""

import json

import pytest

import tilewright as tw
from reference import error

torch = pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")
granite = pytest.importorskip("transformers.models.granitemoe.modeling_granitemoe")

REAL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def fetch(name, first=0, count=None):
    headers = {} if count is None else {"Range": f"bytes={first}-{first + count - 1}"}
    try:
        with hub.get_session().stream(
            "GET", hub.hf_hub_url(REAL, name), headers=headers, follow_redirects=True
        ) as reply:
            if reply.status_code == (200 if count is None else 206):
                return reply.read()
            reason = f"status {reply.status_code}"
    except Exception as problem:  # The kinds differ with the HTTP client.
        reason = repr(problem)
    pytest.skip(f"{REAL} cannot be downloaded: {reason}")


def read_layer(index, *names):
    size = int.from_bytes(fetch("model.safetensors", 0, 8), "little")
    header = json.loads(fetch("model.safetensors", 8, size))
    for name in names:
        entry = header[f"model.layers.{index}.{name}.weight"]
        first, end = entry["data_offsets"]
        raw = bytearray(fetch("model.safetensors", 8 + size + first, end - first))
        yield torch.frombuffer(raw, dtype=torch.bfloat16).view(entry["shape"])


def quantize(matrices, parameter):
    """Returns the sources, and gives their values to the parameter."""
    sources = [tw.quantize_arrays(matrix, clip=False).source() for matrix in matrices]
    for values, source in zip(parameter, sources, strict=True):
        values.copy_(torch.from_numpy(tw.Weight(source).dequantize()))
    return sources


@pytest.mark.parametrize("index", [0, 23])
@torch.no_grad()
def test_a_layer_is_that_of_transformers(rng, index):
    config = granite.GraniteMoeConfig(**json.loads(fetch("config.json")), experts_implementation="eager")
    theirs = granite.GraniteMoeMoE(config)
    names = (f"block_sparse_moe.{name}" for name in ("input_linear", "output_linear", "router.layer"))
    gate_up, down, router, norm = read_layer(index, *names, "post_attention_layernorm")
    theirs.router.weight.copy_(router)
    sources = quantize(gate_up, theirs.experts.gate_up_proj), quantize(down, theirs.experts.down_proj)
    experts = tw.Experts(None, *sources, fused="halves")

    x = torch.from_numpy(rng.normal(size=(2, 24, config.hidden_size))).float() * norm
    # From the same logits, since FP32's rounding could swap two experts that are nearly tied.
    logits, _, their_ids = theirs.router(x.flatten(0, 1))
    ids, weights = tw.route(logits.view(2, 24, -1), config.num_experts_per_tok)
    assert torch.equal(ids.flatten(0, 1), their_ids)
    wanted = theirs(x).numpy()
    for compute, tolerance in (("f32", 1e-5), ("a16", 2e-3), ("a16_bf16", 1.2e-2), ("a8", 6e-2)):
        found = error(tw.moe(x, experts, ids, weights, config.hidden_act, compute=compute).numpy(), wanted)
        print(f"layer {index}, {compute}: relative error {found:.1e}")
        assert found < tolerance
