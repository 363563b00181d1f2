"""Spelling a column as JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import Column, Dicts, JsonLines, Lists, Mixed, Nones, Nullable, Tuples
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.formatting import Fragment, digits, floats_spelled, glued

#: Fewer floats are not worth importing msgspec.
_MANY_FLOATS = 2000
_EXPONENT = re.compile(rb"e[-+]?\d+[,\]}]")


def dumps(
    column: Column, ensure_ascii: bool = True, separators: tuple[str, str] = (", ", ": ")
) -> Text:
    """Return ``json.dumps(row)`` with these options, or raise ``Unsupported``."""
    return glued(json_fragments(column, ensure_ascii, separators), len(column))


def json_fragments(
    column: Column,
    ensure_ascii: bool = True,
    separators: tuple[str, str] = (", ", ": "),
    as_msgspec: bool = False,
) -> list[Fragment]:
    """Return the fragments that ``dumps`` glues together, for a caller that has more to add.

    ``as_msgspec`` says that the floats within ``JsonLines`` are to be spelled in its way.
    """
    comma, colon = separators
    column = column.in_transit() if hasattr(column, "in_transit") else column

    def fragments(inner: Column) -> list[Fragment]:
        return json_fragments(inner, ensure_ascii, separators, as_msgspec)

    def joined(items: Sequence[list[Fragment]]) -> list[Fragment]:
        return [fragment for item in items for fragment in (comma, *item)][1:]

    def by_tag(tags: Array, columns: Sequence[Column]) -> list[Fragment]:
        texts = [glued(fragments(each), len(each)) for each in columns if len(each)]
        rows = np.empty(len(tags), np.intp)
        rows[tags.argsort(kind="stable")] = np.arange(len(tags))
        return [Text.stacked(texts).take(rows)]

    match column:
        case _ if not len(column):
            return [Text.of([])]
        case Nones():
            return ["null"]
        case Text():
            return ['"', _escaped(column, ensure_ascii), '"']
        case np.ndarray() if column.dtype == np.int64:
            return [digits(column)]
        case np.ndarray() if column.dtype == bool:
            return [Text.of(["false", "true"]).take(column.astype(np.intp))]
        case np.ndarray() if len(column) >= _MANY_FLOATS:
            return [floats_spelled(column, _float)]
        case np.ndarray():
            return [_by_python(column, ensure_ascii)]
        case Tuples():
            return ["[", *joined(list(map(fragments, column.fields))), "]"]
        case Dicts() if all(type(name) is str for name in column.names):
            names = (json.dumps(name, ensure_ascii=ensure_ascii) + colon for name in column.names)
            return ["{", *joined([[n, *fragments(f)] for n, f in zip(names, column.fields)]), "}"]
        case Lists() if column.kind in (list, tuple):
            items, lengths = column.flattened(), column.lengths()
            text, stops = glued([*fragments(items), comma], len(items)), lengths.cumsum()
            bounds = np.concatenate(([0], text.ends))
            starts, ends = bounds.take(stops - lengths), bounds.take(stops)
            return ["[", Text(text.buffer, starts, ends - len(comma) * (lengths > 0)), "]"]
        case JsonLines() if as_msgspec:
            return [column.spelled()]
        case JsonLines() if separators in ((", ", ": "), (",", ":")):
            return [_respelled(column, ensure_ascii, separators)]
        case Nullable():
            present = column.column.take(np.flatnonzero(column.valid))
            return by_tag(column.valid, [Nones(len(column) - len(present)), present])
        case Mixed():
            return by_tag(column.tags, column.columns)
    try:
        encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, separators=separators)
        return [Text.of(list(map(encoder.encode, column.tolist())))]
    except (TypeError, ValueError, RecursionError):
        raise Unsupported("a value that has no JSON form") from None


def _respelled(column: JsonLines, ensure_ascii: bool, separators: tuple[str, str]) -> Text:
    """Let msgspec write the rows, and Python those that it would write in another way."""
    import msgspec

    lines = column.spelled()
    places = [found.start() for found in _EXPONENT.finditer(lines.buffer.data)]
    are_odd = lines.holds(np.array(places, np.intp)) | lines.holds(lines.buffer.places(b"0.0000"))
    if ensure_ascii:
        are_odd |= lines.holds(np.flatnonzero(lines.buffer.bytes > 126))
    if separators != (",", ":"):
        spaced = [msgspec.json.format(line, indent=0) for line in lines.buffer.data.splitlines()]
        lines = Text.lines(b"\n".join(spaced))
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, separators=separators)
    rows = np.flatnonzero(are_odd)
    return lines.patched(rows, list(map(encoder.encode, column.take(rows).tolist())))


def _float(number: float) -> str:
    return repr(number) if math.isfinite(number) else json.dumps(number)


def _by_python(scalars: Text | Array, ensure_ascii: bool) -> Text:
    # No JSON scalar holds a line feed, so one call can spell them all.
    lines = json.dumps(scalars.tolist(), ensure_ascii=ensure_ascii, separators=("\n", ""))
    return Text.lines(lines[1:-1].encode())


def _escaped(text: Text, ensure_ascii: bool) -> Text:
    """Return what JSON has between the quotes of each string."""
    lines = Text.of_lines(text.as_lines(), text.sizes)
    chars = lines.buffer.bytes
    are_odd = chars - np.uint8(32) >= 127 - 32 if ensure_ascii else chars < 32
    are_odd |= chars == ord('"')
    are_odd |= chars == ord("\\")
    are_odd[lines.ends] = False
    if not are_odd.any():
        return lines
    rows = np.flatnonzero(lines.holds(np.flatnonzero(are_odd)))
    quoted = _by_python(lines.take(rows), ensure_ascii)
    return lines.patched(rows, Text(quoted.buffer, quoted.starts + 1, quoted.ends - 1))
