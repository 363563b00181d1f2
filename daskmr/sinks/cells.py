"""How Python values are spelled in text and in JSON."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any

from daskmr.errors import shorten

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
        return as_json(value)  # The ``str`` of a long array would leave out its middle.
    return str(value)


def as_utf8(text: str) -> bytes:
    """Encode cells, giving back the original bytes of any that were not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def as_json(value: object) -> str:
    """Return compact JSON. Numbers that are not finite are spelled as Python spells them."""
    try:
        return _json_encoder()(value)
    except TypeError as error:
        raise TypeError(f"{shorten(value)} has no JSON form: {error}") from None


@cache
def _json_encoder() -> Callable[[object], str]:
    from json import JSONEncoder

    from msgspec import to_builtins

    encode = JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
    return lambda value: encode(to_builtins(value, enc_hook=simplify))


def simplify(value: Any) -> object:
    """Return a built-in stand-in for a value that JSON libraries do not know."""
    if is_missing(type(value)):
        return None
    if hasattr(value, "iloc"):  # As a list, a Series would lose its labels and a frame its rows.
        raise TypeError(f"yield to_dict() or a list in place of a {type(value).__name__}")
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        # NumPy turns a moment with nanoseconds into a bare integer.
        is_moment = getattr(getattr(value, "dtype", None), "kind", None) == "M"
        return (value.astype(str) if is_moment else value).tolist()
    if isinstance(value, Mapping):
        return dict(value)
    for kind in str, int, float:
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Collection):  # An iterator could not be written a second time.
        return list(value)
    raise TypeError(f"yield a dict, a list, text or a number in place of a {type(value).__name__}")
