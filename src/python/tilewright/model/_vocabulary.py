"""Has transformers load a model's tokenizer."""

import json
import tempfile
from pathlib import Path
from typing import Any

from .._library import Error
from ._companions import TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, TOKENIZER_FILES
from ._files import read_text
from ._settings import Settings
from ._transformers import package

# The keys of config.json by which transformers chooses and corrects a tokenizer.
_CONFIG_KEYS = "model_name", "tokenizer_class", "transformers_version"


def load_tokenizer(folder: Path, config: Settings, model_type: str, hub_name: str | None) -> Any:
    # Without a tokenizer.json, some of its classes would make up an empty vocabulary.
    names = [name for name in TOKENIZER_FILES if name != TEMPLATE]
    files = {name: Settings.read(folder / name, optional=name != TOKENIZER) for name in names}
    for key, token in files[TOKENIZER_CONFIG].values.items():
        if key.endswith("_token") and isinstance(token, dict):
            token.setdefault("__type", "AddedToken")  # People copy these from special_tokens_map.json, which omits it.
    hints = {key: config.text(key) for key in _CONFIG_KEYS if config.has(key)}
    # transformers reads nothing but plain UTF-8, so it gets copies.
    texts = {name: json.dumps(settings.values) for name, settings in files.items() if settings}
    texts["config.json"] = json.dumps({"model_type": model_type, **hints})
    if (folder / TEMPLATE).exists():
        texts[TEMPLATE] = read_text(folder / TEMPLATE)
    with tempfile.TemporaryDirectory() as copies:
        for name, text in texts.items():
            Path(copies, name).write_text(text, "utf-8")
        try:
            theirs = package().AutoConfig.for_model(model_type, name_or_path=hub_name or "", **hints)
            tokenizer = _load(copies, theirs, files[TOKENIZER])
        except Exception as problem:  # It raises nothing narrower.
            reason = " ".join(f"{type(problem).__name__}: {problem}".replace(copies, str(folder)).split())
            present = ", ".join(name for name in names if files[name])
            raise Error(f"transformers cannot make a tokenizer of {present} in {folder}: {reason}") from None
    _expect_listed_ids(tokenizer, files[TOKENIZER_CONFIG])
    return tokenizer


def _load(folder: str, config: Any, description: Settings) -> Any:
    transformers = package()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    # DeepSeek's models name Llama 2's class for a byte-level tokenizer, and transformers 5.17 then drops every space.
    if isinstance(tokenizer, transformers.LlamaTokenizer) and "ByteLevel" in str(description.values.get("decoder")):
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    # A marker that only tokenizer_config.json calls special is one all the same, and a prompt must not spell it.
    named = set(tokenizer.all_special_tokens)
    tokenizer.backend_tokenizer.add_special_tokens(
        [token for token in tokenizer.added_tokens_decoder.values() if token.content in named and not token.special]
    )
    return tokenizer


def _expect_listed_ids(tokenizer: Any, settings: Settings) -> None:
    """transformers gives a listed token the next free id, whichever one the list says."""
    listed = settings.section("added_tokens_decoder")
    for number in listed.values:
        token = listed.section(number)
        if (found := tokenizer.backend_tokenizer.token_to_id(token.text("content"))) != int(number):
            raise Error(f"{token.describe('content')}, but by {TOKENIZER} that token gets the id {found}")
