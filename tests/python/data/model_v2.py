"""model_v2.py FOLDER: how model_v2 was made, by a release that wrote format version 2. Do not make it again.

Run it with tests/python on PYTHONPATH. The recorded logits are those of transformers, on the dequantized weights.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from models import load_tensors, random_model, save_tensors, transformers_logits, twm

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = list(range(1, 13))


def make(output):
    with tempfile.TemporaryDirectory() as scratch:
        original = random_model(Path(scratch), np.random.default_rng(2), tie_word_embeddings=True, **SIZES)
        twm.quantize(original, output, twm.Recipe(ortho_density=0.03, ortho_selection="outliers"))
        layer, recorded = twm.Checkpoint(output)._layer(0), {"tokens": TOKENS}
        weights = {
            name: tw.Weight(m.base, ortho=(m.ortho[0], m.ortho[1].astype("i4"), m.ortho[2]))
            for name, m in layer.matrices.items()
        }
        for alpha, key in ((1, "with_ortho"), (0, "base")):
            dense = {f"{layer.prefix}{name}.weight": w.dequantize(ortho_alpha=alpha) for name, w in weights.items()}
            save_tensors(original / "model.safetensors", load_tensors(original) | dense)
            recorded[key] = transformers_logits(original, TOKENS)[-4:].astype(float).round(6).tolist()
    (output / "logits.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
