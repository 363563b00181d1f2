"""How Python values are spelled in text."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

#: The types whose ``str`` is their cell.
PLAIN = frozenset({str, int, float, bool})


def is_missing(kind: type) -> bool:
    """Tell whether a type is that of pandas' ``NA`` or ``NaT``, which are written as ``None``."""
    return kind.__name__ in ("NAType", "NaTType")


def cell(value: object) -> str:
    """Return the text of a value: nothing for ``None``, JSON for a collection, else ``str``."""
    if type(value) in PLAIN:
        return str(value)
    if value is None or is_missing(type(value)):
        return ""
    if isinstance(value, str):
        return "".join([value, ""])  # A string enum's text, as in a batch of strings.
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, Iterable):
        # The ``str`` of a long array would leave out its middle.
        text: str = _json_form().as_json(value)
    elif "{" in (text := str(value)):
        text = _json_form().with_sorted_sets(text, value, set())
    return text


def as_utf8(text: str) -> bytes:
    """Encode cells, giving back the original bytes of any that were not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


@cache
def _json_form() -> Any:
    from daskmr.io.sinks import json_form  # Most jobs have no use for its libraries.

    return json_form
