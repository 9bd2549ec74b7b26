"""The keys of a config that describe its quantization. Tilewright reads them, and transformers must not act on them."""

from typing import Any

from ..model._format import CONFIG_KEY
from ..model._safetensors import NAMED_FILE
from ..model._settings import Settings

_KEYS = "quantization_config", "compression_config", CONFIG_KEY


def remove_settings(config: Any) -> None:
    for part in (config, config.get_text_config()):
        for key in (*_KEYS, NAMED_FILE):
            vars(part).pop(key, None)


def restore_settings(config: Any, stored: Settings) -> None:
    """As config.json has them, so that a saved model is in the format that it was loaded from."""
    remove_settings(config)
    for part, values in ((config.get_text_config(), stored.section("text_config").values), (config, stored.values)):
        vars(part).update({key: values[key] for key in _KEYS if values.get(key) is not None})
