"""Language models on Tilewright alone: loading, quantizing, generating and measuring."""

# ruff: noqa: E402

import importlib.util

_NEEDED = ("gguf", "huggingface_hub", "jinja2", "ml_dtypes", "safetensors", "tokenizers", "tqdm", "transformers")
if _missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
    raise ImportError(
        f"tilewright.model needs {', '.join(_missing)}: install the package with its extra, as 'tilewright[models]'"
    )

from ._batch import Batch, generate_many
from ._chat import Chat
from ._checkpoint import Checkpoint
from ._generate import Continuation, generate
from ._measure import Accuracy, Speed, bench, evaluate
from ._model import Model
from ._quantize import Recipe, quantize
from ._reasoning import Piece
from ._text import Tokenizer

__all__ = [
    "Accuracy",
    "Batch",
    "Chat",
    "Checkpoint",
    "Continuation",
    "Model",
    "Piece",
    "Recipe",
    "Speed",
    "Tokenizer",
    "bench",
    "evaluate",
    "generate",
    "generate_many",
    "quantize",
]
