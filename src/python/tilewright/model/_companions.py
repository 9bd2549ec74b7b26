"""The files beside a model's config and weights that are passed on with it."""

import re
from pathlib import Path

from .._library import Error
from ._hub import Files

TOKENIZER, TOKENIZER_CONFIG, TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
TOKENIZER_FILES = TOKENIZER, TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", TEMPLATE
GENERATION = "generation_config.json"
_FOR_OTHER_ENGINES = "merges.txt", "tokenizer.model", "vocab.json", "additional_chat_templates/*.jinja"

# A licence's name has one of these in it, and no word that licences' names do not have, such as "key" or "server".
_LICENCE_STEMS = "licence", "license", "notice", "copying", "use_policy"
_LICENCE_WORDS = re.compile(
    r"licen[cs]es?|notices?|copying|use|policy|acceptable|agreement|and|code|community|data|model|party|research|third"
    r"|weights|[al]?gpl|apache|bsd|by|cc|deepseek|llama|meta|mistral|mit|nc|nvidia|open|openrail|qianwen|qwen|rail|sa"
    r"|tongyi|v|cn|en|zh|html|md|pdf|rst|txt"
)


def _in_any_case(stem: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", f"*{stem}*")


def _is_licence(name: str) -> bool:
    return all(_LICENCE_WORDS.fullmatch(word) for word in re.findall(r"[^\W\d_]+", name.lower()))


def _is_inside(path: Path, files: Files) -> bool:
    """The hub's cache keeps a snapshot's files in stores beside it, which are the model's own too."""
    folder = files.folder.resolve()
    stores = [above / "blobs" for above in folder.parents[1:3]] if folder.parent.name == "snapshots" else []
    return files.hub_name is not None or any(path.resolve().is_relative_to(root) for root in (folder, *stores))


def companions(files: Files) -> tuple[list[Path], list[str]]:
    """The files to copy, and the names of those that look like licences but may be private."""
    licences = [_in_any_case(stem) for stem in _LICENCE_STEMS]
    files.fetch_matching(_FOR_OTHER_ENGINES, [])
    files.fetch_matching(licences, ["*/*"])

    def found(*patterns: str) -> list[Path]:
        return sorted({path for pattern in patterns for path in files.folder.glob(pattern) if path.is_file()})

    needed, legal = found(*TOKENIZER_FILES, GENERATION, *_FOR_OTHER_ENGINES), found(*licences)
    for path in needed:
        if not _is_inside(path, files):
            raise Error(
                f"{path} leads outside the model, to {path.resolve()}; put a copy in its place to have it passed on"
            )
    passed = [path for path in legal if _is_licence(path.name) and _is_inside(path, files)]
    return needed + passed, [path.name for path in legal if path not in passed]
