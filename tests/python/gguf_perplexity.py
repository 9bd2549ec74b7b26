"""gguf_perplexity.py FOLDER TEXT [CHUNKS]: two real models' Q4_K_M files, in Tilewright and in llama.cpp.

It makes the files in FOLDER unless they are there, and prints each engine's perplexity on the same tokens, and an
answer. It fails if the perplexities are more than 2% apart, or the file's tokenizer differs from the model's own.
"""

import re
import sys
from pathlib import Path

import huggingface_hub
import numpy as np

from gguf_files import convert, llama_cpp, llama_cpp_scores
from models import REAL, log_softmax, mean_kl, tokenizers, twm

# With the name that llama.cpp's converter gives the pre-tokenizer.
MODELS = {REAL: "smollm", "ibm-granite/granite-3.1-1b-a400m-instruct": "refact"}
CONTEXT = 512
QUESTION = "What is the capital of France, and what is it known for?"


def quantized(original, pre, path):
    if not path.exists():
        halves = convert(original, path.with_suffix(".f16"), pre, "f2")
        llama_cpp("quantize", halves, path, "Q4_K_M", 1)
        halves.unlink()
    return path


def measure(name, pre, folder, text, chunks):
    original = Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "model*"], ignore_patterns="*/*"))
    path = quantized(original, pre, folder / f"{name.split('/')[1]}-Q4_K_M.gguf")
    checkpoint = twm.Checkpoint(path)
    model, tokenizer = twm.Model(checkpoint, max_tokens=CONTEXT), twm.Tokenizer(checkpoint)
    answer = tokenizer.decode(twm.generate(model, tokenizer.chat(QUESTION), 32))
    print(f"{path.name} on {model.device} in {model.dtype}\n  answer: {answer!r}", flush=True)

    own = tokenizers.Tokenizer.from_file(str(original / "tokenizer.json"))
    own.encode_special_tokens = True
    same_ids = tokenizer.encode(content := text.read_text()) == own.encode(content).ids
    theirs = llama_cpp_scores(path, text, CONTEXT, chunks)
    losses, divergences = [], []
    for tokens, wanted in zip(theirs.tokens, theirs.log_probabilities, strict=True):
        model.reset()
        model.feed(tokens[: CONTEXT // 2])  # llama.cpp scores the second half of each chunk.
        logits = np.concatenate(list(model.score(tokens[CONTEXT // 2 : -1])))
        losses += [*-log_softmax(logits)[np.arange(len(logits)), tokens[CONTEXT // 2 + 1 :]]]
        divergences.append(mean_kl(wanted, logits))
    ours = np.exp(np.mean(losses))
    printed = float(re.search(rf"\[{len(theirs.tokens)}\]([\d.]+)", theirs.log)[1])  # After the last chunk.
    change = ours / printed - 1
    print(f"  perplexity of {len(losses)} tokens: {ours:.3f}; llama.cpp {printed:.3f}; {change:+.2%}")
    print(f"  KL divergence from llama.cpp: {np.mean(divergences):.4f}; the ids of tokenizer.json: {same_ids}")
    return abs(change) <= 0.02 and same_ids


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    folder, text, chunks = Path(sys.argv[1]), Path(sys.argv[2]), int([*sys.argv, 4][3])
    folder.mkdir(exist_ok=True)
    results = [measure(name, pre, folder, text, chunks) for name, pre in MODELS.items()]
    sys.exit(not all(results))
