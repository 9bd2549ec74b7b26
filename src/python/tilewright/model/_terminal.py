"""Keeps a model's text and files from commanding the terminal that shows them."""

import logging
import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # All but the tab and the line feed.


def _spelled(character: str) -> str:
    return character.encode("unicode_escape").decode()


def without_controls(text: str) -> str:
    """With control characters spelled as in Python, such as \\x1b."""
    return _CONTROLS.sub(lambda found: _spelled(found[0]), text)


def one_line(text: str) -> str:
    """For messages, in which line ends and invisible characters could mislead too."""
    return "".join(character if character.isprintable() else _spelled(character) for character in text)


def escape_record(record: logging.LogRecord) -> bool:
    """A filter for a logging handler."""
    record.msg, record.args = without_controls(record.getMessage()), ()
    return True
