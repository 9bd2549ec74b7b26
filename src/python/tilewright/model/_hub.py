"""A model's folder, from a path or a Hugging Face name."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub

from .._arguments import instance
from .._library import Error

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"


class Files:
    """A folder of that name comes first, unless `on_hub`. A model there is fetched in steps, all from one commit.

    `first` are files whose absence would change results unseen, so even an offline cache must have them if the hub has.
    """

    def __init__(
        self, model: str | os.PathLike[str], revision: str | None, first: Sequence[str], on_hub: bool = False
    ) -> None:
        self.hub_name: str | None = None
        self.folder = path = Path(model)
        if revision is not None and not instance(revision, "revision", str):
            raise ValueError("revision is empty; expected a branch, a tag or a commit")
        if os.fspath(model) and path.is_dir() and not on_hub:
            if revision is not None:
                raise ValueError(f"revision is {revision!r}, but {path} is a folder; only a Hugging Face name has one")
            return
        if path.is_file() and not on_hub:
            raise Error(f"{path} is a file; expected a GGUF file, or a model's folder, which holds config.json")
        if not isinstance(model, str) or not re.fullmatch(HUB_NAME, model):
            raise Error(f"{os.fspath(model)!r} is neither a folder nor a Hugging Face name such as owner/model")
        self.hub_name = model
        self.folder = self._download(revision, first, [])

    def fetch(self, names: Sequence[str]) -> None:
        """Those of them that the model has. Offline, the cache's files have to do, as they do for transformers."""
        self.fetch_matching([glob.escape(name) for name in names], [])

    def fetch_matching(self, patterns: Sequence[str], ignored: Sequence[str]) -> None:
        """In a pattern, * matches / too."""
        if patterns and self.hub_name is not None and not huggingface_hub.is_offline_mode():
            # A snapshot's folder is named for its commit. The client warns if no file matches, but config.json does.
            self._download(self.folder.name, ["config.json", *patterns], ignored)

    def _download(self, revision: str | None, patterns: Sequence[str], ignored: Sequence[str]) -> Path:
        return Path(_snapshot(str(self.hub_name), revision, allow_patterns=[*patterns], ignore_patterns=[*ignored]))


def listing(name: str, revision: str | None, pattern: str) -> list[str]:
    """The matching files of a model on the hub, none of which is fetched. Offline, those in the cache."""
    if huggingface_hub.is_offline_mode():
        folder = Path(_snapshot(name, revision, allow_patterns=[]))
        return [path.relative_to(folder).as_posix() for path in folder.rglob(pattern)]
    return [file.filename for file in _snapshot(name, revision, allow_patterns=[pattern], dry_run=True)]


def _snapshot(name: str, revision: str | None, **options: Any) -> Any:
    try:
        return huggingface_hub.snapshot_download(name, revision=revision, **options)
    except Exception as problem:  # The kinds differ with its version and its HTTP client.
        reason = " ".join(str(problem).split())
        unreachable = isinstance(problem, (FileNotFoundError, huggingface_hub.errors.DryRunError))
        if unreachable and not huggingface_hub.is_offline_mode():
            reason += " With HF_HUB_OFFLINE=1, the files in the cache are used as they are."
        raise Error(f"{name} is no folder, and cannot be fetched from Hugging Face: {reason}") from problem
