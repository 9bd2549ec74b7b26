"""Times the quantizing of one layer of Llama-3 8B's shape. It fails above 15 s or 8 GB of host memory.

The time is that of the whole call, files included, after a small model has made CuPy compile its kernels.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

import tilewright.model as twm
from tilewright.model._quantize import save
from tilewright.model._shapes import SHAPES

SECONDS, HOST_BYTES = 15, 8e9
VOCABULARY, CONTEXT = 4096, 1024
RECIPES = {"GPTQ": twm.Recipe(), "bits 4.6": twm.Recipe(bits=4.6)}


def one_layer(folder: Path, shrink: int) -> Path:
    """With random weights, and `shrink` times less width."""
    config = SHAPES["llama3_8b"] | {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "dtype": "bfloat16"}
    widths = "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"
    config |= {key: config[key] // shrink for key in widths}
    source, tensors = twm.Checkpoint.random(config, "dense"), {}
    for module in (source._module(source.config.ends.contents), source._layer(0)):
        named = {f"{name}.weight": matrix for name, matrix in module.matrices.items()} | module.vectors
        tensors |= {module.prefix + name: np.ascontiguousarray(t, ml_dtypes.bfloat16) for name, t in named.items()}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="default: cuda:0")
    parser.add_argument("--sequences", type=int, default=64, help=f"of {CONTEXT} tokens; default: 64")
    parser.add_argument("--shrink", type=int, default=1, choices=(1, 2, 4, 8), help="divides the layer's widths")
    options = parser.parse_args()
    text, is_within = np.random.default_rng(0).integers(VOCABULARY, size=(options.sequences, CONTEXT)), True
    with tempfile.TemporaryDirectory() as scratch:
        small, layer = one_layer(Path(scratch, "small"), 8), one_layer(Path(scratch, "layer"), options.shrink)
        for name, recipe in RECIPES.items():
            save(small, Path(scratch, f"small, {name}"), recipe, text[:1], options.device, False)
            start = time.perf_counter()
            saved = save(layer, Path(scratch, name), recipe, text, options.device, False)
            seconds, peak = time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"{name}: {seconds:.1f} s, rounded on {saved.rounded_on}; at most {peak / 1e9:.1f} GB of host memory")
            is_within &= seconds <= SECONDS and peak <= HOST_BYTES
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.modules.setdefault("torch", None)  # transformers would spend seconds on importing it.
    sys.exit(main())
