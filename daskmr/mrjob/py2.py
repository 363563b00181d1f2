"""The names that jobs import from mrjob's bridge between Python 2 and 3."""

from io import StringIO as StringIO
from typing import Any
from urllib.parse import ParseResult as ParseResult
from urllib.parse import quote as quote
from urllib.parse import unquote as unquote
from urllib.parse import urljoin as urljoin
from urllib.parse import urlparse as urlparse

PY2 = False
string_types = (str,)
integer_types = (int,)
xrange = range


def __getattr__(name: str) -> Any:
    # These come from a module that would delay the start of every job.
    if name not in ("pathname2url", "urlopen"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import urllib.request

    return getattr(urllib.request, name)


def to_unicode(text: str | bytes) -> str:
    """Return text. mrjob defines bytes to be UTF-8, or Latin-1 where they are not valid as that."""
    if isinstance(text, str):
        return text
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError:
        return str(text, "latin-1")
