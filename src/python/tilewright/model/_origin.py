"""Opens a model's files, of either kind."""

import os

from ._folder import FIRST_FILES, Folder
from ._hub import Files

Origin = Folder


def open_origin(model: str | os.PathLike[str], revision: str | None = None) -> Origin:
    return Folder(Files(model, revision, FIRST_FILES))
