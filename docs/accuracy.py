"""accuracy.py CALIBRATION EVALUATION: prints the table of accuracy.md, from two gzipped Debian manuals."""

import gzip
import sys
import tempfile
from pathlib import Path

import tilewright.model as twm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, CALIBRATION_TOKENS, EVALUATION_TOKENS = 512, 16384, 8704
GROUP = 64

RTN, GPTQ = twm.Recipe("rtn", GROUP), twm.Recipe("gptq", GROUP)
HALF, ONE = (twm.Recipe("gptq", GROUP, ortho_density=share) for share in (0.005, 0.01))
SMOOTHED = twm.Recipe("gptq", GROUP, smoothing=0.5)
ROWS: list[tuple[str, twm.Recipe, str, float]] = [
    ("Round-to-nearest", RTN, "a16", 1),
    ("GPTQ", GPTQ, "a16", 1),
    ("GPTQ, Ortho 0.5%", HALF, "a16", 1),
    ("GPTQ, Ortho 1%", ONE, "a16", 1),
    ("The same, switched off", ONE, "a16", 0),
    ("GPTQ in a8", GPTQ, "a8", 1),
    ("The same, smoothed", SMOOTHED, "a8", 1),
]


def prose(path: str) -> str:
    """The chapters, a paragraph a line."""
    text = gzip.decompress(Path(path).read_bytes()).decode().replace("\xa0", " ")
    return "\n".join(" ".join(paragraph.split()) for paragraph in text[text.index("\nChapter 1.") :].split("\n\n"))


def main(calibration_path: str, evaluation_path: str) -> None:
    original = twm.Checkpoint(MODEL)
    tokenizer, reference = twm.Tokenizer(original), twm.Model(original, max_tokens=CONTEXT)
    calibration = tokenizer.windows(prose(calibration_path), CONTEXT, CALIBRATION_TOKENS)
    evaluation = tokenizer.windows(prose(evaluation_path), CONTEXT, EVALUATION_TOKENS)
    print("| Weights | Bits a weight | Perplexity | KL divergence |\n|---|---|---|---|")
    folders: dict[twm.Recipe, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, recipe, compute, alpha in ROWS:
            if recipe not in folders:
                folders[recipe] = Path(scratch, str(len(folders)))
                twm.quantize(original, folders[recipe], recipe, None if recipe is RTN else calibration)
            model = twm.Model(folders[recipe], compute=compute, ortho_alpha=alpha, max_tokens=CONTEXT)
            result = twm.evaluate(model, evaluation, reference)
            if recipe is RTN:
                print(f"| BF16 | {reference.bits_per_weight:.0f} | {result.reference_perplexity:.2f} | 0 |")
            figures = f"{model.bits_per_weight:.2f} | {result.perplexity:.2f} | {result.kl_divergence:.3f}"
            print(f"| {name} | {figures} |", flush=True)
    print(f"\n{result.tokens} tokens were predicted, on {reference.device}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
