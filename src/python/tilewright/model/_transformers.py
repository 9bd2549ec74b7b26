"""The transformers package, which knows the tokenizers, chat templates and defaults of configs. It needs no PyTorch."""

import dataclasses
import importlib
import logging
from typing import Any


def package() -> Any:
    """Imported on first use, without its advice to install PyTorch."""

    def is_useful(record: logging.LogRecord) -> bool:
        return "PyTorch was not found" not in record.getMessage()

    logger = logging.getLogger("transformers")
    logger.addFilter(is_useful)
    try:
        return importlib.import_module("transformers")
    finally:
        logger.removeFilter(is_useful)


def config_defaults(family: str) -> dict[str, Any]:
    """Every key of that family's config.json, at the value that it has if the file leaves it out."""
    return {field.name: field.default for field in dataclasses.fields(package().CONFIG_MAPPING[family])}


def default_rope_theta(family: str) -> float:
    return float(package().CONFIG_MAPPING[family].default_theta)


def config_aliases(family: str) -> list[tuple[str, str]]:
    """Pairs of keys that mean the same."""
    return list(package().CONFIG_MAPPING[family].attribute_map.items())


def common_keys() -> list[str]:
    """Those of every config, which are about labels, outputs and the file itself."""
    return [field.name for field in dataclasses.fields(package().PreTrainedConfig)]
