"""Spelling a column as JSON, and gluing strings together row by row."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.columns import Column, Dicts, Lists, Mixed, Nones, Nullable, Tuples
from daskmr.columnar.text import Text, encode

#: A piece of each row's text. A string is the same in every row.
Part = Text | str

#: The bytes that stand for themselves in a JSON string, with ``ensure_ascii`` and without.
_PLAIN_ASCII = bytes(range(32, 127)).translate(None, b'"\\')
_PLAIN_UTF8 = _PLAIN_ASCII + bytes(range(127, 256))
_POWERS = 10 ** np.arange(1, 20, dtype=np.uint64)
_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + 48).astype(np.uint8)


def glued(parts: Sequence[Part], rows: int | None = None) -> Text:
    """Concatenate each row's ``parts``, with the rows end to end in a buffer of their own.

    The number of ``rows`` is needed only if no part is a column.
    """
    pieces: list[Text | bytes] = []
    for part in parts:
        if isinstance(part, str) and pieces and isinstance(pieces[-1], bytes):
            pieces[-1] += encode(part)
        else:
            pieces.append(encode(part) if isinstance(part, str) else part)
    texts = [piece for piece in pieces if isinstance(piece, Text)]
    sizes = np.full(rows or len(texts[0]), sum(len(p) for p in pieces if isinstance(p, bytes)))
    for text in texts:
        sizes += text.sizes
    ends = sizes.cumsum()
    target, places = np.empty(int(sizes.sum()), np.uint8), ends - sizes
    for piece in pieces:
        if isinstance(piece, Text):
            _copy(piece, target, places)
        elif piece and len(places):
            _windows(target, len(piece))[places] = np.void(piece)
        places += piece.sizes if isinstance(piece, Text) else len(piece)
    return Text(Buffer(target.tobytes()), ends - sizes, ends)


def _windows(data: Array, width: int) -> Array:
    """Return a view of ``data`` that has an item of ``width`` bytes at every place."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))


def _copy(text: Text, target: Array, places: Array) -> None:
    """Copy each row to its place in ``target``.

    NumPy copies items of one width quickly. A row of at least ``width`` bytes and under twice that
    is covered by two such items, one at each end. So there is a round for each power of two.
    """
    levels = np.frexp(text.sizes)[1]
    for level in np.flatnonzero(np.bincount(levels)[1:]).tolist():
        rows, width = np.flatnonzero(levels == level + 1), 1 << level
        source, windows = _windows(text.buffer.bytes, width), _windows(target, width)
        starts, to, rest = text.starts.take(rows), places.take(rows), text.sizes.take(rows) - width
        windows[to] = source[starts]
        if rest.any():
            windows[to + rest] = source[starts + rest]


def dumps(
    column: Column, ensure_ascii: bool = True, separators: tuple[str, str] = (", ", ": ")
) -> Text:
    """Return ``json.dumps(row)`` with these options, or raise ``Unsupported``."""
    return glued(json_parts(column, ensure_ascii, separators), len(column))


def json_parts(
    column: Column, ensure_ascii: bool = True, separators: tuple[str, str] = (", ", ": ")
) -> list[Part]:
    """Return the parts that ``dumps`` glues together, for a caller that has more to add."""
    comma, colon = separators

    def parts(inner: Column) -> list[Part]:
        return json_parts(inner, ensure_ascii, separators)

    def joined(items: Sequence[list[Part]]) -> list[Part]:
        return [part for item in items for part in (comma, *item)][1:]

    def by_tag(tags: Array, columns: Sequence[Column]) -> list[Part]:
        texts = [dumps(each, ensure_ascii, separators) for each in columns if len(each)]
        rows = np.empty(len(tags), np.intp)
        rows[tags.argsort(kind="stable")] = np.arange(len(tags))
        return [Text.stacked(texts).take(rows)]

    match column:
        case _ if not len(column):
            return [Text.of([])]
        case Nones():
            return ["null"]
        case Text() if _needs_no_escapes(column, _PLAIN_ASCII if ensure_ascii else _PLAIN_UTF8):
            return ['"', column, '"']
        case np.ndarray() if column.dtype == np.int64:
            return [digits(column)]
        case np.ndarray() if len(distinct := np.unique(_bits(column))) < len(column) // 2:
            spelled = dumps(distinct.view(column.dtype))
            return [spelled.take(distinct.searchsorted(_bits(column)))]
        case Text() | np.ndarray():
            # No JSON scalar holds a line feed, so one call can spell them all.
            lines = json.dumps(column.tolist(), ensure_ascii=ensure_ascii, separators=("\n", ""))
            return [Text.lines(lines[1:-1].encode())]
        case Tuples():
            return ["[", *joined(list(map(parts, column.fields))), "]"]
        case Dicts() if all(type(name) is str for name in column.names):
            names = (json.dumps(name, ensure_ascii=ensure_ascii) + colon for name in column.names)
            return ["{", *joined([[n, *parts(f)] for n, f in zip(names, column.fields)]), "}"]
        case Lists() if column.kind in (list, tuple):
            items, lengths = column.flattened(), column.lengths()
            text, stops = glued([*parts(items), comma], len(items)), lengths.cumsum()
            bounds = np.concatenate(([0], text.ends))
            starts, ends = bounds.take(stops - lengths), bounds.take(stops)
            return ["[", Text(text.buffer, starts, ends - len(comma) * (lengths > 0)), "]"]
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


def _bits(numbers: Array) -> Array:
    """Return ints that tell apart even the floats that are equal, ``0.0`` and ``-0.0``."""
    return numbers.view(f"u{numbers.itemsize}")


def _needs_no_escapes(text: Text, plain: bytes) -> bool:
    # What is left must be just the line feed after each row.
    return len(text.as_lines().translate(None, plain)) == len(text)


def digits(numbers: Array) -> Text:
    """Return ``str(row)`` for a column of ints."""
    rest = np.abs(numbers).view(np.uint64)
    sizes = _POWERS.searchsorted(rest, side="right") + 1
    # Each row is written in groups of four digits, with room for a sign before them.
    table = np.zeros((len(numbers), int(sizes.max(initial=1)) // 4 + 1), np.uint32)
    for group in table.T[::-1]:
        higher = rest // np.uint64(10_000)
        lowest = (rest - higher * np.uint64(10_000)).view(np.int64)
        group[:], rest = _FOUR_DIGITS.view(np.uint32).take(lowest), higher
    data, negative = table.view(np.uint8).ravel(), numbers < 0
    ends = np.arange(1, len(numbers) + 1) * (4 * table.shape[1])
    starts = ends - sizes - negative
    data[starts[negative]] = ord("-")
    return Text(Buffer(data.tobytes()), starts, ends)
