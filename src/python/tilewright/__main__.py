"""`python -m tilewright`: quantizes, runs and measures language models."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from . import Error, __version__
from ._arguments import LeftOut

_FLOATS = ("float16", "bfloat16", "float32")
_CACHE_TYPES = (*_FLOATS, "float8_e4m3fn", "float8_e5m2")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _share(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.005 or 0.5%") from None
    if text.endswith("%"):
        return number / 100
    if number >= 0.1:  # A stream that dense is seldom meant, and the same number of percent often is.
        raise argparse.ArgumentTypeError(
            f"{text!r} would mean {100 * number:g}% of the weights; give a percentage with its sign, as in {number:g}%"
        )
    return number


def _quantize_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("output", help="a folder that does not exist yet")
    add("--calibration", metavar="FILE", help="UTF-8 text like that which the model will see")
    add("--bits", type=float, help="the most for a weight, such as 4.6; it chooses the group size, Ortho and smoothing")
    add("--method", choices=("rtn", "gptq"), help="default: gptq with --calibration, else rtn (round to nearest)")
    add("--group-size", type=int, metavar="N", help="-1 is a whole row; default: for each matrix, up to 128")
    add("--symmetric", action="store_true", help="store no zero points")
    add(
        "--ortho",
        dest="ortho_density",
        type=_share,
        default=LeftOut(0),
        metavar="SHARE",
        help="such as 0.5%%; default: none, or by --bits",
    )
    add("--ortho-selection", choices=("residuals", "outliers"), default="residuals", help="default: residuals")
    add(
        "--smoothing",
        type=float,
        default=LeftOut(0),
        metavar="STRENGTH",
        help="for mode a8, such as 0.5; default: none, or by --bits",
    )
    add("--int8-ends", action="store_true", help="store the embedding and the head in 8 bits")
    _text_options(parser, "65536")


def _text_options(parser: argparse.ArgumentParser, tokens: str) -> None:
    parser.add_argument("--tokens", type=_count, metavar="N", help=f"the most to take from the text; default: {tokens}")
    parser.add_argument("--context", type=_count, metavar="N", help="tokens in each sequence; default: 1024")


def _answer_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--system", metavar="TEXT", help="the system message of a chat")
    add("--reasoning", choices=("on", "off", "low", "medium", "high"), help="in a chat; default: the template's own")
    add("--max-new-tokens", type=_count, metavar="N", help="default: 256, but in `chat` no limit if the model reasons")
    _sampling_options(parser, "the model's own")


def _sampling_options(parser: argparse.ArgumentParser, penalty: str) -> None:
    add = parser.add_argument
    add("--temperature", type=float, default=0.0, help="default: 0, always the likeliest token")
    add("--top-k", type=int, default=0, metavar="K", help="draw among so many of the likeliest tokens; 0 is all")
    add("--top-p", type=float, default=1.0, help="draw among the likeliest tokens that add up to this probability")
    add("--min-p", type=float, default=0.0, help="draw among tokens with this share of the best one's probability")
    add("--repetition-penalty", type=float, metavar="P", help=f"1 is none; default: {penalty}")
    add("--seed", type=int, help="default: random")


def _generate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", help="the text to continue; - reads standard input")
    parser.add_argument("--chat", action="store_true", help="answer the prompt, by the model's chat template")
    _answer_options(parser)


def _batch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompts", help="a UTF-8 file with a prompt in each line; - reads standard input")
    add("--json-lines", action="store_true", help="each line is a JSON string, so that a prompt can have line ends")
    add("--chat", action="store_true", help="answer the prompts, by the model's chat template")
    add("--max-sequences", type=_count, default=16, metavar="N", help="the prompts that run at once; default: 16")
    add("--cache-tokens", type=_count, metavar="N", help="the room that they share; default: enough for the longest")
    _answer_options(parser)


def _chat_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-tokens", type=_count, metavar="N", help="of the whole conversation; default: up to 4096")
    _answer_options(parser)


def _eval_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", help="a UTF-8 file")
    parser.add_argument("--reference", metavar="MODEL", help="also find the KL divergence from this model")
    parser.add_argument("--reference-dtype", choices=_FLOATS, help="its --dtype")
    parser.add_argument("--reference-revision", metavar="REVISION", help="its --revision")
    _text_options(parser, "all")


def _bench_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompt-tokens", "--context", type=_count, default=512, metavar="N", help="of each sequence; default: 512")
    add("--new-tokens", type=_count, default=128, metavar="N", help="the decode steps after them; default: 128")
    add("--batch-size", type=_count, default=1, metavar="N", help="the sequences that run at once; default: 1")
    add("--repeats", type=_count, default=3, metavar="N", help="default: 3")
    add(
        "--random-weights",
        choices=("int4", "int4-act-order", "mxfp4", "dense"),
        help="read only the config; the model may then be a config.json too, or llama3_8b, qwen3_30b, qwen3_5_35b or "
        "gpt_oss_20b",
    )
    _sampling_options(parser, "1")
    parser.set_defaults(repetition_penalty=1.0)


def _parser() -> argparse.ArgumentParser:
    # A later flag could make an abbreviation ambiguous, and so break a script.
    parser = argparse.ArgumentParser(
        "python -m tilewright", description="Quantizes, runs and measures language models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, own_options, purpose in (
        ("quantize", _quantize_options, "save a 16-bit model at 4 bits"),
        ("generate", _generate_options, "continue a text, or answer it"),
        ("batch", _batch_options, "continue or answer many texts at once, and print a line of JSON for each"),
        ("chat", _chat_options, "answer each line of standard input, as one conversation"),
        ("eval", _eval_options, "measure perplexity and KL divergence on a text"),
        ("bench", _bench_options, "measure the speed of prefill and decode"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        add = command.add_argument
        add("model", help="a folder, a GGUF file, or a Hugging Face name")
        own_options(command)
        add("--revision", help="a branch, a tag or a commit of a model on Hugging Face; default: main")
        add("--device", help="cpu, or one such as cuda:0; default: the first GPU, or the CPU if there is none")
        command.set_defaults(trust_zeros=False)
        if name != "quantize":
            add("--trust-zeros", action="store_true", help="take GPTQ zero points that look wrong as they are")
            add("--dtype", choices=_FLOATS, help="of activations; default: the checkpoint's")
            add("--cache-dtype", choices=_CACHE_TYPES, help="default: FP8 if the checkpoint says so, else --dtype")
            add("--batch-invariant", action="store_true", help="results depend neither on the batch nor on --chunk")
            add("--compute", choices=("a16", "a8"), default="a16", help="a8 multiplies in INT8; default: a16")
            add("--ortho-alpha", type=float, default=1.0, metavar="A", help="scales the Ortho streams; 0 is off")
            add("--chunk", type=_count, default=512, metavar="N", help="tokens in each step of prefill; default: 512")
        if name in ("quantize", "eval", "bench"):
            add("--json", action="store_true", help="print the result as JSON")
        add("--progress", action=argparse.BooleanOptionalAction, help="show progress bars; default: on a terminal")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from .model import _commands, _terminal
    except ImportError as problem:
        print(f"tilewright {options.command}: {problem}", file=sys.stderr)
        return 1
    try:
        _commands.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    except (Error, ImportError, MemoryError, OSError, ValueError) as problem:
        message = str(problem) or "out of memory"
        print(f"tilewright {options.command}: {_terminal.one_line(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # As an exception, it removes a half-written model.
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    # transformers imports PyTorch wherever it finds it, which takes seconds and is of no use here.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    sys.exit(main())
