"""A model's chat template, run with the names, tags and filters that transformers gives it."""

import datetime
import functools
import json
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from .._library import Error
from ._files import read_text
from ._settings import Settings


class _Generation(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _template(folder: Path, settings: Settings) -> str:
    template = settings.values.get("chat_template")
    if (path := folder / "chat_template.jinja").exists():
        template = read_text(path)
    elif isinstance(template, list):
        named = settings.items("chat_template", dict)
        template = next((entry.get("template") for entry in named if entry.get("name") == "default"), None)
    if not isinstance(template, str):
        raise Error(f"{folder} has no chat template")
    return template


def _special_tokens(settings: Settings) -> dict[str, Any]:
    return {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in settings.values.items()
        if key.endswith("_token") and value is not None
    }


def render(folder: Path, messages: list[dict[str, str]]) -> str:
    """Up to the start of the answer."""
    settings = Settings.read(folder / "tokenizer_config.json", optional=True)
    template = _template(folder, settings)
    names = _special_tokens(Settings.read(folder / "special_tokens_map.json", optional=True))
    names |= _special_tokens(settings)
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.datetime.now().strftime)
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes for HTML.
    try:
        compiled = sandbox.from_string(template)
        return compiled.render(names, messages=messages, tools=None, documents=None, add_generation_prompt=True)
    except Exception as problem:  # A template is a program, and can fail in any way.
        raise Error(f"the chat template of {folder} failed: {problem}") from None
