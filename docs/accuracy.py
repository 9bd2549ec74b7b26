"""Prints the tables of accuracy.md, from two gzipped Debian manuals and a file of source code.

Granite's needs llama.cpp's programs, as tests/python/gguf_files.py says, and that folder on PYTHONPATH.
"""

import argparse
import gzip
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tilewright.model as twm

SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
CONTEXT, CALIBRATION_TOKENS, EVALUATION_TOKENS = 512, 16384, 8704
GROUP = 64


class Row(NamedTuple):
    title: str
    file: str
    recipe: twm.Recipe | str  # Or one of llama.cpp's.
    options: dict[str, Any] | None = None


SMOOTHED = "smoothed", twm.Recipe("gptq", GROUP, smoothing=0.5)
BY_BITS = "bits", twm.Recipe(bits=4.6)
TABLES = {
    SMOL: [
        Row("Round-to-nearest", "rtn", twm.Recipe("rtn", GROUP)),
        Row("GPTQ", "gptq", twm.Recipe("gptq", GROUP)),
        Row("GPTQ, smoothed", *SMOOTHED),
        Row("The same in a8", *SMOOTHED, {"compute": "a8"}),
        Row("`--bits 4.6`", *BY_BITS),
        Row("The same in a8", *BY_BITS, {"compute": "a8"}),
    ],
    GRANITE: [
        Row("`--bits 4.6 --int8-ends`", "granite", twm.Recipe(bits=4.6, int8_ends=True)),
        *(Row(f"llama.cpp's {kind}", f"granite-{kind}.gguf", kind) for kind in ("Q4_K_M", "IQ4_XS")),
    ],
}


def prose(path: Path) -> str:
    """The chapters, a paragraph a line."""
    text = gzip.decompress(path.read_bytes()).decode().replace("\xa0", " ")
    return "\n".join(" ".join(paragraph.split()) for paragraph in text[text.index("\nChapter 1.") :].split("\n\n"))


def by_llama_cpp(original: twm.Checkpoint, path: Path, kind: str, text: str) -> None:
    from gguf_files import convert, llama_cpp

    halves, matrix, source = (path.with_name(f"granite.{ending}") for ending in ("f16", "imatrix.gguf", "txt"))
    draft = path.with_name("unfinished.gguf")
    if not matrix.exists():
        convert(original.folder, halves, "refact", "f2")
        source.write_text(text)
        sizes = "-c", CONTEXT, "-b", CONTEXT, "--chunks", CALIBRATION_TOKENS // CONTEXT
        llama_cpp("imatrix", "-m", halves, "-f", source, "-o", draft, *sizes, "-t", 1, "--no-ppl", "--no-escape")
        draft.rename(matrix)
    llama_cpp("quantize", "--imatrix", matrix, halves, draft, kind, 1)
    draft.rename(path)


def made(original: twm.Checkpoint, row: Row, folder: Path, text: str) -> Path:
    if not (path := folder / row.file).exists():
        if isinstance(row.recipe, str):
            by_llama_cpp(original, path, row.recipe, text)
        else:
            calibration = twm.Tokenizer(original).windows(text, CONTEXT, CALIBRATION_TOKENS)
            twm.quantize(original, path, row.recipe, None if row.recipe.method == "rtn" else calibration)
    return path


def measure(original: twm.Checkpoint, row: Row, path: Path, texts: list[str]) -> None:
    tokenizer, reference = twm.Tokenizer(original), twm.Model(original, max_tokens=CONTEXT)
    model = twm.Model(path, max_tokens=CONTEXT, **row.options or {})
    results = [twm.evaluate(model, tokenizer.windows(text, CONTEXT, EVALUATION_TOKENS), reference) for text in texts]
    size = sum(file.stat().st_size for file in ([path] if path.is_file() else path.rglob("*.safetensors")))
    figures = f"{model.bits_per_weight:.2f} | {size / 1e6:.0f} | {results[0].perplexity:.2f}"
    print(f"| {row.title} | {figures} | {' | '.join(f'{own.kl_divergence:.4f}' for own in results)} |", end="")
    print(f" BF16: {results[0].reference_perplexity:.2f} on {results[0].tokens} tokens", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path)
    parser.add_argument("code", type=Path, nargs="?")
    parser.add_argument("--granite", action="store_true", help="the second table")
    parser.add_argument("--folder", type=Path, help="keeps the quantized models, and uses those that are there")
    parser.add_argument("--rows", type=int, nargs="+", metavar="N", help="counted from 0; default: all")
    options = parser.parse_args()
    name = GRANITE if options.granite else SMOL
    original, texts = twm.Checkpoint(name), [prose(options.evaluation)]
    texts += [options.code.read_text()] if options.code else []
    with tempfile.TemporaryDirectory() as scratch:
        for index in options.rows or range(len(TABLES[name])):
            row = TABLES[name][index]
            measure(
                original, row, made(original, row, options.folder or Path(scratch), prose(options.calibration)), texts
            )


if __name__ == "__main__":
    main()
