"""cut_model.py FOLDER: saves the first four layers of a real model at 4 bits, with a slice of its vocabulary.

That is 10 MB, for a GPU machine without a network. The tests read it from the folder that TW_CUT_MODEL names.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from models import PROSE, load_tensors, read_json, real_model, save_model, twm

LAYERS, VOCABULARY = 4, 2048


def cut(output):
    checkpoint = real_model()
    tokens = twm.Tokenizer(checkpoint).encode(PROSE)
    kept = list(dict.fromkeys([*tokens, *range(VOCABULARY)]))[:VOCABULARY]
    tensors = {
        name: tensor[np.array(kept)] if "embed_tokens" in name else tensor
        for name, tensor in load_tensors(checkpoint.folder).items()
        if not name.startswith("model.layers.") or int(name.split(".")[2]) < LAYERS
    }
    config = read_json(checkpoint.folder / "config.json") | {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    with tempfile.TemporaryDirectory() as scratch:
        twm.quantize(save_model(Path(scratch), config, tensors), output, twm.Recipe(ortho_density=0.005))
    (output / "tokens.json").write_text(json.dumps([kept.index(token) for token in tokens]))
    return output


if __name__ == "__main__":
    cut(Path(sys.argv[1]))
