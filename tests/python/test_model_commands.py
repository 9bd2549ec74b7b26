"""`python -m tilewright`, and text on its way in and out."""

import io
import json
import logging
import os
import pty
import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from models import (
    AWKWARD,
    PROSE,
    REAL,
    add_tokenizer,
    edit_json,
    load_tensors,
    random_model,
    read_json,
    save_tensors,
    twm,
)
from tilewright.__main__ import main


@pytest.fixture
def folder(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(twm._device, "devices", dict)  # The default is then the CPU.
    (tmp_path / "text.txt").write_text(PROSE)
    return add_tokenizer(random_model(tmp_path / "model", rng))


@pytest.fixture
def run(capsys):
    def command(line, *more, status=0):
        assert main([*line.split(), *more]) == status
        captured = capsys.readouterr()
        return captured.err if status or "--progress" in line else captured.out

    return command


def test_the_four_commands(folder, run, monkeypatch):
    saved = json.loads(run("quantize model 4-bit --calibration text.txt --context 101 --tokens 300 --ortho 1% --json"))
    assert (saved["method"], saved["ortho_density"], saved["calibration_tokens"]) == ("gptq", 0.01, 303)
    assert all(saved.get(key) == v for key, v in read_json(Path("4-bit/tilewright/format.json"))["recipe"].items())
    assert len({path.stat().st_mode for path in Path("4-bit").rglob("*") if path.is_file()}) == 1

    model, tokenizer = twm.Model("4-bit", compute="a8", ortho_alpha=0.5), twm.Tokenizer("4-bit")
    options = "--compute a8 --ortho-alpha 0.5"
    wanted = twm.evaluate(model, tokenizer.windows(PROSE, 128), twm.Model(folder))
    got = json.loads(run(f"eval 4-bit text.txt --reference model --context 128 --json {options}"))
    assert (got["tokens"], got["perplexity"], got["kl_divergence"]) == (
        len(PROSE),
        wanted.perplexity,
        wanted.kl_divergence,
    )

    answer = "".join(tokenizer.stream(twm.generate(model, tokenizer.chat(AWKWARD, "Be brief."), 30)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(AWKWARD.encode("utf-8-sig"))))
    for prompt in (AWKWARD, "-"):
        assert (
            run(f"generate 4-bit --chat --max-new-tokens 30 {options}", "--system=Be brief.", prompt) == answer + "\n"
        )

    assert re.search(r"decode tokens per second +[1-9]", run("bench 4-bit --prompt-tokens 9 --new-tokens 3"))
    assert "quantizing" in run("quantize model again --progress")


def test_many_prompts_and_a_conversation(folder, run, monkeypatch):
    prompts, options = ["Hello", AWKWARD, "two\nlines \u2028"], "--max-new-tokens 9 --dtype float32 --batch-invariant"
    drawn = f"{options} --temperature 1 --top-k 50 --min-p 0.01 --seed 4 --chat --system=Hi"
    wanted = [run(f"generate model {drawn}", prompt).removesuffix("\n") for prompt in prompts]
    Path("plain.txt").write_text("\n\n".join(prompts[:2]), "utf-8-sig", newline="\r\n")
    Path("json.txt").write_text("\n".join(json.dumps(prompt, ensure_ascii=False) for prompt in prompts), "utf-8")
    for source, count in (("plain.txt", 2), ("json.txt --json-lines --max-sequences 2", 3)):
        got = [json.loads(line) for line in run(f"batch model {source} {drawn}").splitlines()]
        assert [(line["prompt"], line["text"]) for line in got] == list(zip(prompts, wanted, strict=True))[:count]

    chat = twm.Chat(twm.Model(folder, dtype="float32", cache_dtype="float8_e5m2"), "Hi")
    answers = "".join("".join(chat.say(prompt, 9)) + "\n" for prompt in prompts[:2])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("plain.txt").read_bytes())))
    assert run(f"chat model {options} --system=Hi --cache-dtype float8_e5m2") == answers


def test_text_files_as_people_save_them(folder, run):
    lines = PROSE.replace(". ", ".\n")
    Path("plain.txt").write_text(lines)
    wanted = run("eval model plain.txt")
    Path("windows.txt").write_text(lines, "utf-8-sig", newline="\r\n")
    for name in ("tokenizer.json", "config.json"):
        (folder / name).write_text((folder / name).read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert run("eval model windows.txt") == wanted


def test_failures_are_one_line(folder, run, rng):
    Path("empty.txt").touch()
    Path("latin.txt").write_text("Größe", "latin-1")
    other = add_tokenizer(random_model(Path("other"), rng))
    edit_json(other / "tokenizer.json", normalizer={"type": "Lowercase"})
    random_model(Path("bare"), rng)
    for line, words in [
        ("quantize model model", "exists already"),
        ("quantize model new --calibration empty.txt", "calibration text is empty"),
        ("quantize model new --calibration absent.txt", "cannot read absent.txt"),
        ("quantize model new --tokens 5", "are for --calibration"),
        ("eval model latin.txt", "latin.txt is not UTF-8"),
        ("eval model empty.txt", "nothing to predict"),
        ("eval model text.txt --context 1", "the context is 1"),
        ("eval model text.txt --reference other", "different tokens"),
        ("generate bare hello", "tokenizer.json"),
        ("generate model \udcff", "not valid Unicode"),
        ("generate model hello --system hi", "--system needs --chat"),
        ("generate model hello --max-new-tokens 2000", "the 1024 positions"),
        ("generate model hello --repetition-penalty 0", "repetition_penalty is 0"),
        ("generate model hello --revision v1", "model is a folder"),
        ("generate model hello --trust-zeros", "has no GPTQ zero points"),
        ("batch model empty.txt", "empty.txt has no prompts"),
        ("batch model text.txt --json-lines", "line 1 of text.txt is not valid JSON"),
        ("batch model text.txt --cache-tokens 5", "cache_tokens is 5"),
        ("chat bare", "tokenizer.json"),
        ("eval model text.txt --reference-revision v1", "--reference-revision needs --reference"),
        ("bench model --device tpu", "device is 'tpu'"),
        ("bench absent", "neither a folder"),
    ]:
        message = run(line, status=1)
        assert words in message and message.count("\n") == 1
    assert not list(Path().glob("*new*"))


def test_a_batch_names_the_line_at_fault(folder, run, monkeypatch):
    for text, words in [
        (f'"Hi"\n\n"{"x" * 1024}"', "line 3 of standard input has 1025 tokens"),
        ('"Hi"\n"\\ud800"', "line 2 of standard input is not valid Unicode"),
        ("\n", "standard input has no prompts"),
    ]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert words in run("batch model - --json-lines", status=1)


@pytest.mark.parametrize("command", ["generate absent hello", "batch absent text.txt", "chat absent", "bench absent"])
def test_sampling_is_checked_before_the_model_is_opened(folder, run, command):
    assert "need a temperature above 0" in run(f"{command} --top-k 5", status=1)
    assert "top_k is -1" in run(f"{command} --top-k -1 --temperature 1", status=1)
    assert "neither a folder" in run(f"{command} --top-k 0", status=1)


def test_flags_are_spelled_out_and_input_may_be_closed(folder, run, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        main(["eval", "model", "text.txt", "--ortho", "0.5"])
    assert "unrecognized arguments: --ortho" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input: it is closed" in run("generate model -", status=1)


@pytest.mark.parametrize("share", ["0.5", "0.1", "1", "5e-1"])
def test_a_large_share_needs_its_percent_sign(folder, capsys, share):
    with pytest.raises(SystemExit):
        main(["quantize", "model", "new", "--ortho", share])
    assert f"would mean {100 * float(share):g}% of the weights" in capsys.readouterr().err
    assert not list(Path().glob("*new*"))


@pytest.mark.parametrize(("share", "density"), [("0.05", 0.05), ("0.5%", 0.005), ("50%", 0.5)])
def test_quantize_says_how_large_the_model_is(folder, run, share, density):
    saved = json.loads(run(f"quantize model new --ortho {share} --json"))
    assert saved["ortho_density"] == density
    assert saved["bits_per_weight"] == twm.Model("new").bits_per_weight
    assert saved["bytes"] == sum(path.stat().st_size for path in Path("new").rglob("*") if path.is_file())
    assert re.search(r"\nbytes +\d+\nbits per weight +4\.\d+\n.*down_proj 64\n", run("quantize model plain"), re.S)


@pytest.mark.parametrize(
    ("flag", "has_streams", "smoothing"), [("", True, 0.5), ("--ortho 0", False, 0.5), ("--smoothing 0", True, 0)]
)
def test_bits_leaves_an_option_of_zero_alone(folder, run, flag, has_streams, smoothing):
    saved = json.loads(run(f"quantize model new --calibration text.txt --tokens 64 --bits 4.6 --json {flag}"))
    assert (saved["ortho_density"] > 0, saved["smoothing"]) == (has_streams, smoothing)
    assert bool(twm.Checkpoint("new").corrected) == has_streams


def test_only_the_wanted_part_of_a_text_is_tokenized(folder, run, monkeypatch):
    Path("long.txt").write_text(PROSE * 1000)
    lengths, encode = [], twm.Tokenizer._encode
    monkeypatch.setattr(twm.Tokenizer, "_encode", lambda self, text: lengths.append(len(text)) or encode(self, text))
    result = json.loads(run("eval model long.txt --reference model --tokens 256 --json"))
    assert (result["tokens"], result["kl_divergence"]) == (256, 0) and 256 <= max(lengths) < 1000


def test_a_models_text_cannot_command_a_terminal(folder, run, monkeypatch):
    text = "a\x1b]0;title\x07\x9b2J\r\tb\n"
    tokens = twm.Tokenizer(folder).encode(text)[1:]
    monkeypatch.setattr("tilewright.model._commands.generate", lambda *_, **__: iter(tokens))
    assert run("generate model hello") == text + "\n"  # A pipe or a file gets the text itself.
    screen, terminal = pty.openpty()
    with open(terminal, "w") as output, open(screen, "rb", 0) as shown, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        assert main(["generate", "model", "hello"]) == 0
        output.flush()
        assert shown.readline() == b"a\\x1b]0;title\\x07\\x9b2J\\r\tb\r\n"


def test_a_models_files_cannot_command_a_terminal(folder, run):
    trick, shown = "\x1b[2J\x9b\n\u202e", r"\x1b[2J\x9b\n\u202e"
    (folder / f"license key {trick}").touch()
    messages = [run("quantize model new")]
    edit_json(folder / "tokenizer_config.json", chat_template=f"{{{{ raise_exception('{trick}') }}}}")
    messages.append(run("generate model hello --chat", status=1))
    save_tensors(folder / "model.safetensors", load_tensors(folder) | {trick: np.zeros(1)})
    messages.append(run("bench model", status=1))
    edit_json(folder / "config.json", rope_scaling={trick: 1})
    messages.append(run("bench model", status=1))
    assert all(shown in message and message.replace("\n", "").isprintable() for message in messages)

    handlers = logging.getLogger("transformers").handlers
    record = logging.makeLogRecord({"msg": "a warning about %s", "args": ("\x1b[2J",)})
    assert handlers[0].filter(record) and record.getMessage() == r"a warning about \x1b[2J"


def python(*arguments):
    environment = os.environ | {"TW_LIBRARY": str(tw.library_path())}
    return subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, env=environment)


def test_it_needs_no_framework_and_names_a_missing_extra(folder):
    program = "import sys; sys.modules[sys.argv.pop(1)] = None; from tilewright.__main__ import main; sys.exit(main())"
    command = "generate", "model", "a </s>", "--chat", "--device=cpu", "--max-new-tokens=2"
    without_torch = python("-c", program, "torch", *command)
    assert without_torch.communicate(timeout=120)[1] == "" and without_torch.returncode == 0
    message = python("-c", program, "transformers", "bench", "model").communicate(timeout=120)[1]
    assert "needs transformers" in message and "tilewright[models]" in message and "Traceback" not in message
    assert not [need for need in metadata.requires("transformers") if "torch" in need and "extra ==" not in need]


def test_a_terminated_run_cleans_up(folder):
    Path("long.txt").write_text(PROSE * 100)
    process = python("-m", "tilewright", "quantize", "model", "new", "--calibration=long.txt", "--device=cpu")
    while not list(Path().glob(".new.partial-*")) and process.poll() is None:
        time.sleep(0.01)
    process.terminate()
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 143 and not Path("new").exists()
    assert ("finished layers" in message) == bool(list(Path().glob("*new*"))) and "Traceback" not in message


def test_the_code_in_the_manual_runs(folder, capsys):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    Path("calibration.txt").write_text(PROSE)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)).replace(REAL, "model"), names)
    assert names["model"].length > 0 and capsys.readouterr().out
