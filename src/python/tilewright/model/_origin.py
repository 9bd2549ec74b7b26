"""Opens a model's files: a folder in transformers' layout, or a GGUF file."""

import os

from ._folder import FIRST_FILES, Folder
from ._gguf import GgufFile, named_file, only_file
from ._hub import Files

Origin = Folder | GgufFile


def open_origin(model: str | os.PathLike[str], revision: str | None = None) -> Origin:
    if found := named_file(model, revision):
        return GgufFile(*found)
    files = Files(model, revision, FIRST_FILES)
    if not (files.folder / "config.json").exists() and (found := only_file(files, revision)):
        return GgufFile(*found)
    return Folder(files)
