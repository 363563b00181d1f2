"""Lines as columns that the engine can sort, and back.

Columns hold text, and a program's lines may be any bytes. So each byte is *spelled* as the
character with its number, as Latin-1 does. That keeps the order, and costs nothing for ASCII.

A line usually becomes the pair of its key and the rest. With Hadoop's key options, it becomes a
tuple that sorts as ``KeyFields.order`` does, with its reducer's number in front, and the line.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np

from daskmr.columnar.columns import Column, Tuples, as_text
from daskmr.columnar.columns.alphabets import alphabet
from daskmr.columnar.columns.buffer import Array, Buffer, rank
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.ranking import sort_order
from daskmr.columnar.kernels.formatting import glued
from daskmr.columnar.kernels.strings import strip
from daskmr.columnar.shuffling.storing import small_batches
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.mrjob._adapter.keyfields import KeyFields, Span
from daskmr.mrjob._adapter.programs.lines import Chunks, with_separator
from daskmr.runtime.columns.hash_columns import joined
from daskmr.runtime.streams import Stream

#: Reverses the order of bytes. The line end goes last, so that a prefix follows a longer text.
_REVERSED = bytes(255 if byte == 10 else 254 - byte + (byte > 10) for byte in range(256))
#: The most that a combiner gets at a time, and what is turned into one chunk, by weight as rows.
_RUN_WEIGHT, _CHUNK_WEIGHT = 512 * 2**20, 8 * 2**20


def keyed(
    fields: KeyFields, given: bytes, reducers: int, batches: Chunks, memory: TaskMemory
) -> Iterator[Columns]:
    """Give the lines of chunks as pairs. ``given`` is what a reducer gets after each key."""
    chunks = (chunk for _, chunk in chain.from_iterable(batches) if chunk)
    return (_pairs(chunk, fields, given, reducers) for chunk in chunks)


def as_chunks(is_cut: bool, batches: Iterable[Any], memory: TaskMemory) -> Chunks:
    """Undo ``keyed``. ``is_cut`` is what ``is_cut_in_two`` says of its arguments."""
    return ([(None, _lines(batch, is_cut))] for batch in batches)


def sorted_runs(
    fields: KeyFields, given: bytes, is_cut: bool, batches: Chunks, memory: TaskMemory
) -> Chunks:
    """For a combiner: sort as many lines of a file as fit, and give each such run its own key."""
    limit = min(memory.share, _RUN_WEIGHT)
    for name, chunks in groupby(chain.from_iterable(batches), itemgetter(0)):
        pairs = Stream(keyed(fields, given, 1, ([chunk] for chunk in chunks), memory))
        for number, run in enumerate(joined(pairs, limit, in_words=True)):
            rows = sort_order(run.keys)
            in_order = Columns(*(each.take(rows) for each in run))
            for small, _ in small_batches(in_order, _CHUNK_WEIGHT):
                yield [((name, number), _lines(small, is_cut))]


def _pairs(chunk: bytes, fields: KeyFields, given: bytes, reducers: int) -> Columns:
    lines = _split(_spelled(chunk))
    keys = _fields(lines, _spelled(fields.line_separator), 0, fields.length)
    if fields.is_cut_in_two(given, reducers):
        return Columns(keys, Text(lines.buffer, keys.ends, lines.ends + 1))
    raw = _split(chunk)
    raw = _fields(raw, fields.line_separator, 0, fields.length)
    ranks: list[Column] = []
    if fields.partitioned and reducers > 1:
        parts = [_cut(raw, span, fields.key_separator) for span in fields.partitioned]
        ranks.append(_hashes(parts) % reducers)
    for span in fields.compared:
        part, is_reversed = _cut(raw, span, fields.key_separator), "r" in span.flags
        ranks += _of_numbers(part, is_reversed) if "n" in span.flags else [_of(part, is_reversed)]
    if given != fields.line_separator:
        chunk = with_separator(fields.length or 1, fields.line_separator, given, chunk)
        lines = _split(_spelled(chunk))
    return Columns(Tuples((*ranks, keys)), Text(lines.buffer, lines.starts, lines.ends + 1))


def _lines(batch: Columns | list[Pair], is_cut: bool) -> bytes:
    if isinstance(batch, list):
        texts = chain.from_iterable(batch) if is_cut else map(itemgetter(1), batch)
        return "".join(texts).encode("latin-1")
    parts: Any = list(map(as_text, batch if is_cut else batch[1:]))
    lines = glued(parts).buffer
    return lines.data if lines.ascii else lines.data.decode().encode("latin-1")


def _spelled(data: bytes) -> bytes:
    return data if data.isascii() else data.decode("latin-1").encode()


def _split(data: bytes, end: bytes = b"\n") -> Text:
    """Return the spans of ``data`` that each have ``end`` after them."""
    buffer = Buffer(data)
    ends = buffer.places(end)
    return Text(buffer, np.concatenate(([0], ends[:-1] + len(end))), ends)


def _fields(text: Text, separator: bytes, first: int, stop: int) -> Text:
    """Return each row's fields from ``first`` up to ``stop``, or to its end if that is 0."""
    marks = text.buffer.places(separator)
    with_end = np.append(marks, text.buffer.size)
    starts, ends, at = text.starts, text.ends, text.starts
    for number in range(1, max(first, stop) + 1):
        found = with_end.take(rank(marks, at))
        at = np.minimum(found + len(separator), text.ends)
        if number == first:
            starts = at
        if number == stop:
            ends = np.where(found + len(separator) <= text.ends, found, text.ends)
    return Text(text.buffer, starts, np.maximum(starts, ends))


def _cut(keys: Text, span: Span, separator: bytes) -> Text:
    """Do what ``span.cut`` does."""
    part = _fields(keys, separator, span.field - 1, span.last_field)
    ends = part.ends
    if span.last_char and span.last_field >= span.field:
        last = _fields(keys, separator, span.last_field - 1, span.last_field)
        ends = np.minimum(ends, last.starts + span.last_char)
    return Text(keys.buffer, np.minimum(part.starts + span.char - 1, ends), ends)


def _hashes(parts: list[Text]) -> Array:
    """Return the hashes of ``KeyFields.reducer_of``, taking one byte of every row at a time."""
    codes = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        signed, rows = part.buffer.bytes.view(np.int8), np.arange(len(part))
        for offset in range(int(part.sizes.max())):
            rows = rows[part.sizes[rows] > offset]
            codes[rows] = (31 * codes[rows] + signed[part.starts[rows] + offset]) & 0x7FFFFFFF
    return codes


def _of(raw: Text, is_reversed: bool = False) -> Text:
    """Return text that sorts as the bytes of ``raw`` do, or in reverse."""
    if not is_reversed:
        return _split(_spelled(raw.as_lines()))
    end = _spelled(b"\xff")
    text = _split(_spelled(raw.as_lines().translate(_REVERSED)), end)
    return Text(text.buffer, text.starts, text.ends + len(end))


def _of_numbers(raw: Text, is_reversed: bool) -> list[Column]:
    """Return columns that sort as the decimal numbers at the starts of the rows do, exactly.

    The first has the sign and the length of the whole part. Where that is equal, the digits decide
    as text: in the second column for the numbers above zero, and in the third for those below.
    """
    text = _of(raw)
    buffer, digits = text.buffer, alphabet("0123456789")
    is_negative = buffer.has_at(text.starts, b"-")
    first = buffer.run_ends(alphabet("0"), text.starts + is_negative, text.ends)
    point = buffer.run_ends(digits, first, text.ends)
    last = buffer.run_ends(digits, point + buffer.has_at(point, b"."), text.ends)
    spelled = strip(Text(buffer, first, last), "0.", left=False)
    signs = np.where(is_negative != is_reversed, -1, 1) * (spelled.sizes > 0)

    def having(sign: int) -> Text:
        return Text(
            spelled.buffer, spelled.starts, spelled.starts + spelled.sizes * (signs == sign)
        )

    return [signs * (point - first + 1), having(1), _of(having(-1), is_reversed=True)]
