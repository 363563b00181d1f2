"""The formats with a pair on each line: TSV and plain text."""

from __future__ import annotations

from itertools import chain

from daskmr.core.records import Pair
from daskmr.io.sinks.base import LineWriter
from daskmr.io.sinks.cells import PLAIN, as_utf8, cell


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")


def _row(key: object, value: object) -> str:
    return f"{_escape(cell(key))}\t{_escape(cell(value))}\n"


class TsvWriter(LineWriter):
    """Key, tab, value. A tab, a line end or a backslash in either is escaped with a backslash."""

    bare_lines = False

    def encode(self, pairs: list[Pair]) -> bytes:
        # Tuned on the sort benchmark: join first, and look for trouble once in the whole batch.
        try:
            text = "\n".join(map("\t".join, pairs)) + "\n"
        except TypeError:
            kinds = set(map(type, chain.from_iterable(pairs)))
            if self.bare_lines and type(None) in kinds:
                return as_utf8("".join([_line(key, value) for key, value in pairs]))
            if kinds <= PLAIN:
                text = "".join([f"{key}\t{value}\n" for key, value in pairs])
            else:
                text = "".join([f"{cell(key)}\t{cell(value)}\n" for key, value in pairs])
        data = as_utf8(text)
        if b"\r" in data or data.count(b"\t") + data.count(b"\n") != 2 * len(pairs):
            return as_utf8("".join([_row(key, value) for key, value in pairs]))
        return data.replace(b"\\", b"\\\\")


class TextWriter(TsvWriter):
    """TSV, except that a key or a value whose partner is ``None`` is a line on its own."""

    suffix = ".txt"
    bare_lines = True


def _line(key: object, value: object) -> str:
    if key is not None and value is not None:
        return _row(key, value)
    text = cell(value if key is None else key)
    return f"{_escape(text)}\n" if "\n" in text or "\r" in text else f"{text}\n"
