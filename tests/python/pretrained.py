"""Quantized folders for tilewright.transformers, each beside a dense one with the same weights."""

import numpy as np
import pytest

import families
from encoders import encoded, mxfp4_experts, projections
from models import GPTQ, TOKENS, gptq_tensors, read_json, save_model
from reference import Layer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
twh = pytest.importorskip("tilewright.transformers", exc_type=ImportError)

INT4 = GPTQ | {"group_size": 32}


def int4(rng, pack=gptq_tensors):
    """An encoder, whose weights are new random ones."""

    def encode(weights):
        layer = Layer(rng, *weights.shape, 32)
        return pack(layer, np.arange(weights.shape[1]) // 32), layer.values.astype("f4")

    return encode


def build(folder, rng, family, **settings):
    """A case of `families`, or any other model_type."""
    if family in families.CASES:
        return families.build(folder, family, rng.integers(2**31), **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(families.CASES, family, (family, {}))
        return build(folder, rng, family, **settings)


def pair(tmp_path, rng, family="llama", encoder_of=None, **settings):
    """The quantized folder and the dense one. gpt-oss has MXFP4 experts, and the others have 4-bit projections."""
    build(dense := tmp_path / "model", rng, family, **settings)
    if family != "gpt_oss":
        return encoded(dense, INT4, encoder_of or projections(int4(rng))), dense
    packed = mxfp4_experts(dense)
    config = read_json(dense / "config.json") | {"quantization_config": {"quant_method": "mxfp4"}}
    return save_model(tmp_path / "packed", config, packed), dense


def plain(folder, dtype=torch.float32):
    maker = getattr(transformers, read_json(folder / "config.json")["architectures"][0])
    return maker.from_pretrained(folder, dtype=dtype, experts_implementation="eager")


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0].double().cpu().numpy()
