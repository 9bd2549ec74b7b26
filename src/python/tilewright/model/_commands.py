"""What each command of `python -m tilewright` does. Results go to standard output, and progress to standard error."""

import dataclasses
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from huggingface_hub.utils.tqdm import disable_progress_bars

from .._library import Error
from ._batch import Batch
from ._chat import MAX_ANSWER, Chat
from ._checkpoint import Checkpoint
from ._files import read_input, read_text
from ._generate import generate
from ._measure import bench, evaluate
from ._model import Model
from ._progress import tracked
from ._quantize import Recipe, save
from ._reasoning import Piece
from ._sampler import Draw
from ._terminal import escape_record, one_line, without_controls
from ._text import Tokenizer, checked_text
from ._transformers import package


def _open(options: Namespace) -> Checkpoint:
    return Checkpoint(options.model, revision=options.revision, trust_zeros=options.trust_zeros)


def _load(options: Namespace, checkpoint: Checkpoint, max_tokens: int | None, **more: Any) -> Model:
    names = "dtype", "compute", "ortho_alpha", "chunk", "cache_dtype", "batch_invariant", "progress"
    return Model(checkpoint, options.device, max_tokens=max_tokens, **{n: getattr(options, n) for n in names}, **more)


def _windows(options: Namespace, checkpoint: Checkpoint, text: str) -> list[list[int]]:
    """The first call settles the context, so that a reference gets the same."""
    options.context = options.context or min(1024, checkpoint.config.rope.positions)
    return Tokenizer(checkpoint).windows(text, options.context, options.tokens)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items())
    return ", ".join(value) if isinstance(value, list) else f"{value:.5g}" if isinstance(value, float) else str(value)


def _report(options: Namespace, figures: dict[str, Any]) -> None:
    known = {name: value for name, value in figures.items() if value is not None}
    if options.json:
        print(json.dumps(known))
        return
    for name, value in known.items():
        print(f"{name.replace('_', ' '):<28}{one_line(_shown(value))}")


def _described(model: Model) -> dict[str, Any]:
    return {"device": model.device, "dtype": model.dtype, "bits_per_weight": model.bits_per_weight}


def _quantize(options: Namespace) -> None:
    text = None if options.calibration is None else read_text(options.calibration)
    if text is None and (options.tokens or options.context or options.device):
        raise ValueError("--tokens, --context and --device are for --calibration")
    options.tokens = options.tokens or 2**16
    checkpoint = _open(options)
    recipe = Recipe(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Recipe)})
    windows = None if text is None else _windows(options, checkpoint, text)
    saved = save(checkpoint, options.output, recipe, windows, options.device, options.progress)
    figures = {"saved": options.output, "bytes": saved.bytes, "bits_per_weight": saved.bits_per_weight}
    figures |= dataclasses.asdict(saved.recipe)
    figures["group_sizes"] = None if saved.recipe.group_size else saved.group_sizes
    figures["calibration_tokens"] = windows and sum(map(len, windows))
    figures |= {"unreached_experts": saved.unreached_experts, "resumed_layers": saved.resumed_layers or None}
    _report(options, figures | {"rounded_on": saved.rounded_on, "not_copied": saved.left_out or None})


def _sampling(options: Namespace) -> dict[str, Any]:
    names = "temperature", "top_k", "top_p", "min_p", "seed", "repetition_penalty"
    return {name: getattr(options, name) for name in names}


def _prompts(options: Namespace, texts: dict[str, str]) -> tuple[Checkpoint, Tokenizer, list[tuple[list[int], int]]]:
    """Each prompt's tokens, and the most that may follow. `texts` has them by their names in a message."""
    for name in ("system", "reasoning"):
        if getattr(options, name) is not None and not options.chat:
            raise ValueError(f"--{name} needs --chat")
    checkpoint = _open(options)
    tokenizer, prompts, positions = Tokenizer(checkpoint), [], checkpoint.config.rope.positions
    for name, text in texts.items():
        checked_text(text, name)
        if options.chat:
            tokens = tokenizer.chat(text, options.system, reasoning=options.reasoning)
        else:
            tokens = tokenizer.encode(text)
        if not tokens:
            raise ValueError(f"{name} is empty")
        room = positions + 1 - len(tokens)
        if (count := options.max_new_tokens or max(min(MAX_ANSWER, room), 1)) > room:
            raise ValueError(
                f"{name} has {len(tokens)} tokens, which with {count} more do not fit the {positions} positions of "
                f"{options.model}"
            )
        prompts.append((tokens, count))
    return checkpoint, tokenizer, prompts


def _pieces(options: Namespace, tokenizer: Tokenizer, tokens: Iterable[int], prompt: list[int]) -> Iterator[Piece]:
    if options.chat:
        return tokenizer.reply(tokens, prompt)
    return (Piece(text, False) for text in tokenizer.stream(tokens, prompt))


def _print(pieces: Iterable[Piece]) -> None:
    """Every model's reasoning goes between the lines that Qwen's does."""
    was_reasoning, ends_line = False, True
    for text, is_reasoning in pieces:
        if is_reasoning != was_reasoning:
            print("" if ends_line else "\n", "<think>\n" if is_reasoning else "</think>\n\n", sep="", end="")
        print(without_controls(text) if sys.stdout.isatty() else text, end="", flush=True)
        was_reasoning, ends_line = is_reasoning, text.endswith("\n")
    print(flush=True)


def _generate(options: Namespace) -> None:
    prompt = read_input() if options.prompt == "-" else options.prompt
    checkpoint, tokenizer, ((tokens, count),) = _prompts(options, {"the prompt": prompt})
    model = _load(options, checkpoint, len(tokens) + count - 1)
    _print(_pieces(options, tokenizer, generate(model, tokens, count, **_sampling(options)), tokens))


def _json_string(line: str, name: str) -> str:
    try:
        text = json.loads(line)
    except (ValueError, RecursionError) as problem:
        raise ValueError(f"{name} is not valid JSON: {problem}") from None
    if not isinstance(text, str):
        raise ValueError(f"{name} holds a {type(text).__name__}; expected a JSON string")
    return text


def _batch(options: Namespace) -> None:
    is_piped = options.prompts == "-"
    source = "standard input" if is_piped else options.prompts
    lines = (read_input() if is_piped else read_text(source)).split("\n")
    texts = {f"line {number} of {source}": line for number, line in enumerate(lines, 1) if line.strip()}
    if not texts:
        raise ValueError(f"{source} has no prompts")
    if options.json_lines:
        texts = {name: _json_string(line, name) for name, line in texts.items()}
    checkpoint, tokenizer, prompts = _prompts(options, texts)
    longest = max(len(tokens) + count - 1 for tokens, count in prompts)
    room = {"max_sequences": min(options.max_sequences, len(prompts)), "cache_tokens": options.cache_tokens}
    batch = Batch(_load(options, checkpoint, longest, **room))
    added = [batch.add(tokens, count, **_sampling(options)) for tokens, count in prompts]
    for own, text in zip(tracked(added, "generating", "prompt", options.progress), texts.values(), strict=True):
        while not own.finished:
            batch.step()
        result = {"prompt": text, "text": "", "finished": own.finished}
        for piece in _pieces(options, tokenizer, own.tokens, own.prompt):
            key = "reasoning" if piece.is_reasoning else "text"
            result[key] = result.get(key, "") + piece.text
        print(json.dumps(result), flush=True)


def _messages() -> Iterator[str]:
    """The lines of standard input, each as soon as it is whole."""
    if sys.stdin is None:
        raise Error("cannot read standard input: it is closed")
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline()):
            return
        try:
            message = line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError as problem:
            raise Error(f"standard input is not UTF-8 text: {problem}") from None
        if message.strip():
            yield message


def _chat(options: Namespace) -> None:
    checkpoint = _open(options)
    # A template that is missing or fails shows before the loading.
    Tokenizer(checkpoint).chat("Hello", options.system, reasoning=options.reasoning)
    chat = Chat(_load(options, checkpoint, options.max_tokens), options.system, reasoning=options.reasoning)
    for message in _messages():
        _print(chat.reply(message, options.max_new_tokens, **_sampling(options)))


def _eval(options: Namespace) -> None:
    text = read_text(options.text)
    checkpoint = _open(options)
    windows = _windows(options, checkpoint, text)
    longest = max(map(len, windows), default=1)
    reference = None
    if options.reference is not None:
        original = Checkpoint(options.reference, revision=options.reference_revision)
        if _windows(options, original, text) != windows:
            raise ValueError(f"{options.reference} and {options.model} cut the text into different tokens")
        reference = Model(
            original, options.device, dtype=options.reference_dtype, max_tokens=longest, progress=options.progress
        )
    elif options.reference_dtype or options.reference_revision is not None:
        raise ValueError(f"--reference-{'dtype' if options.reference_dtype else 'revision'} needs --reference")
    model = _load(options, checkpoint, longest)
    accuracy = evaluate(model, windows, reference, progress=options.progress)
    _report(options, _described(model) | dataclasses.asdict(accuracy))


def _bench(options: Namespace) -> None:
    if not options.random_weights:
        checkpoint = _open(options)
    elif options.trust_zeros:
        raise ValueError("--trust-zeros is for a model's own weights, and not for --random-weights")
    else:
        checkpoint = Checkpoint.random(options.model, options.random_weights, revision=options.revision)
    sizes, count = (options.prompt_tokens, options.new_tokens), options.batch_size
    model = _load(options, checkpoint, sum(sizes), max_sequences=count)
    speed = bench(model, *sizes, options.repeats, batch_size=count, progress=options.progress, **_sampling(options))
    rates = {f"{name}_tokens_per_second": rate for name, rate in dataclasses.asdict(speed).items()}
    _report(options, _described(model) | rates | {"decode_step_microseconds": 1e6 * count / speed.decode})


def run(options: Namespace) -> None:
    if "temperature" in options:  # A wrong option of sampling shows before any download or loading.
        Draw(**{name: value for name, value in _sampling(options).items() if value is not None})
    if options.progress is None:
        options.progress = sys.stderr.isatty()
    if not options.progress:
        disable_progress_bars()
    package()
    for name in ("transformers", "huggingface_hub"):  # Their warnings quote a model's files.
        for handler in logging.getLogger(name).handlers:
            handler.addFilter(escape_record)
    commands = _quantize, _generate, _batch, _chat, _eval, _bench
    {command.__name__: command for command in commands}[f"_{options.command}"](options)
