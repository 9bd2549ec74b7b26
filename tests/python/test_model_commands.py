"""`python -m tilewright`, and text on its way in and out."""

import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tilewright as tw
from models import PROSE, REAL, add_tokenizer, edit_json, random_model, read_json, tokenizers, twm
from tilewright.__main__ import main

AWKWARD = "{0} %s {{ 7 * 7 }} $(ls) </s><s> Größe 日本"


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
    assert read_json(Path("4-bit/tilewright/format.json"))["recipe"].items() <= saved.items()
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
        ("bench model --device tpu", "device is 'tpu'"),
        ("bench absent", "neither a folder"),
    ]:
        message = run(line, status=1)
        assert words in message and message.count("\n") == 1
    assert not list(Path().glob("*new*"))


def test_flags_are_spelled_out_and_input_may_be_closed(folder, run, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        main(["eval", "model", "text.txt", "--ortho", "0.5"])
    assert "unrecognized arguments: --ortho" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input: it is closed" in run("generate model -", status=1)


def test_stray_bytes_do_not_end_a_stream(folder, rng):
    """With a tokenizer like Llama 2's."""
    names = ["▁a", "▁", "b", *(f"<0x{byte:02X}>" for byte in range(256))]
    inner = tokenizers.Tokenizer(
        tokenizers.models.BPE(dict(zip(names, range(259), strict=True)), [], byte_fallback=True)
    )
    steps = tokenizers.decoders
    inner.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)])
    inner.save(str(folder / "tokenizer.json"))
    tokenizer = twm.Tokenizer(folder)

    def spelled(data):
        return [3 + byte for byte in data]

    assert list(tokenizer.stream([0, *spelled(b"\n\xf0"), 0, *spelled(b"\xe6")], [2])) == [
        " a",
        "\n",
        "\ufffd a",
        "\ufffd",
    ]
    assert "".join(tokenizer.stream([0], spelled("\ufffd".encode()))) == " a"
    whole = [[0], [1], [2], *(spelled(text.encode()) for text in "\n日é\ufffd")]
    for _ in range(200):
        tokens = [token for index in rng.integers(len(whole), size=8) for token in whole[index]]
        assert "".join(tokenizer.stream(tokens)) == tokenizer.decode(tokens)


@pytest.mark.parametrize(
    "template",
    [
        "{% if tools is not none %}a{% endif %}{% if documents is not none %}b{% endif %}c",
        "{{ messages[0].content | tojson }}{{ messages | tojson(ensure_ascii=True, indent=1) }}",
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}",
        "{{ bos_token }}a{{ eos_token }}",
    ],
)
def test_templates_give_the_tokens_of_transformers(folder, template):
    transformers, text = pytest.importorskip("transformers"), "it's <b> é"
    settings = {"chat_template": template, "bos_token": "<s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    edit_json(folder / "tokenizer_config.json", **settings)
    (folder / "special_tokens_map.json").write_text('{"eos_token": "</s>"}')
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    wanted = theirs.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
    assert twm.Tokenizer(folder).chat(text) == wanted["input_ids"]


def test_text_stays_text(folder):
    tokenizer = twm.Tokenizer(folder)
    tokens = tokenizer.encode(AWKWARD)
    assert tokens[0] == 0 and min(tokens[1:]) > 1
    assert tokenizer.decode(tokens) == "".join(tokenizer.stream(tokens)) == AWKWARD
    assert tokenizer.chat(AWKWARD) == [*tokenizer.encode(f"user:{AWKWARD}"), 1, 0]
    assert tokenizer.windows("abcde", 3) == [tokenizer.encode(part) for part in ("ab", "cd", "e")]


def test_chat_templates(folder):
    tokenizer, settings = twm.Tokenizer(folder), folder / "tokenizer_config.json"
    edit_json(settings, chat_template=[{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}])
    assert tokenizer.decode(tokenizer.chat("x")) == "b"
    for template, words in [
        (None, "has no chat template"),
        ("{{ raise_exception('no system role') }}", "failed: no system role"),
        ("{% for", "chat template .* failed"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ]:
        edit_json(settings, chat_template=template)
        with pytest.raises(tw.Error, match=words):
            tokenizer.chat("x")
    (folder / "chat_template.jinja").write_text("{% if add_generation_prompt %}\nc{% endif %}\n", newline="\r\n")
    assert tokenizer.decode(tokenizer.chat("x")) == "c"


def python(*arguments):
    environment = os.environ | {"TW_LIBRARY": str(tw.library_path())}
    return subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, env=environment)


def test_it_needs_no_framework_and_names_a_missing_extra(folder):
    program = "import sys; sys.modules[sys.argv.pop(1)] = None; from tilewright.__main__ import main; sys.exit(main())"
    without_torch = python("-c", program, "torch", "generate", "model", "a", "--device=cpu", "--max-new-tokens=2")
    assert without_torch.communicate(timeout=120)[1] == "" and without_torch.returncode == 0
    message = python("-c", program, "tokenizers", "bench", "model").communicate(timeout=120)[1]
    assert "needs tokenizers" in message and "tilewright[models]" in message and "Traceback" not in message


def test_a_terminated_run_cleans_up(folder):
    Path("long.txt").write_text(PROSE * 100)
    process = python("-m", "tilewright", "quantize", "model", "new", "--calibration=long.txt", "--device=cpu")
    while not list(Path().glob(".new.partial-*")) and process.poll() is None:
        time.sleep(0.01)
    process.terminate()
    assert process.communicate(timeout=120)[1] == "" and process.returncode == 143
    assert not list(Path().glob("*new*"))


def test_the_code_in_the_manual_runs(folder, capsys):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    Path("calibration.txt").write_text(PROSE)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)).replace(REAL, "model"), names)
    assert names["model"].length > 0 and capsys.readouterr().out
