"""The steps that make chunks of a task's batches, and batches of chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any, Self

from daskmr.core.context import current
from daskmr.core.records import Pair, RecordBatch
from daskmr.errors import InputError, shorten
from daskmr.io.files.input_file import Piece
from daskmr.io.files.lines import LineReader, split_lines
from daskmr.io.formats.line_batches import LineBatch
from daskmr.io.writers import converted
from daskmr.memory.budget import TaskMemory
from daskmr.mrjob._adapter.inputs import FileName, WholeLines
from daskmr.mrjob._adapter.serializers import Output

Chunks = Iterator[list[Pair]]


class PieceName(FileName):
    """The key of lines that the task itself reads from a file, and so can read again."""

    reader: LineReader

    def __new__(cls, reader: LineReader) -> Self:
        file, start, end = reader.piece
        name = super().__new__(cls, file.name)
        name.reader, name.start, name.length = reader, start, (end or file.size or 0) - start
        return name

    def whole_file(self) -> PieceName:
        """Return the name as a mapper of all the file would have it."""
        return PieceName(LineReader(Piece(self.reader.piece.file), self.reader.form, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def of_source(batches: Iterable[Any], memory: TaskMemory) -> Chunks:
    """Make chunks of the job's input: of a file's bytes, or else of values that are lines."""
    for batch in batches:
        reader = batch.chunk.reader if isinstance(batch, LineBatch) else None
        piece = PieceName(reader) if reader and type(reader) is LineReader else None
        if isinstance(batch, WholeLines):
            current().metrics.records_in += (chunk := batch.joined()).count(b"\n")
            yield [(piece, chunk)]
            continue
        if isinstance(batch, RecordBatch):
            current().metrics.records_in += len(records := batch.records())
            batch = batch.pairs(iter(records))
        elif not isinstance(batch, list):
            batch = zip(batch.keys.tolist(), batch.values.tolist())
        for name, pairs in groupby(batch, lambda pair: isinstance(pair[0], str) and pair[0]):
            lines = b"".join([_as_line(value) for _, value in pairs])
            yield [(piece if piece == name else name or None, lines)]


def _as_line(value: object) -> bytes:
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    if not isinstance(value, bytes):
        raise InputError(f"a program reads lines of text, but a record is {shorten(value)}")
    return value + b"\n"


def written(output: type[Output], batches: Iterable[Any], memory: TaskMemory) -> Chunks:
    """Make chunks of the pairs of a task in Python."""
    for batch in filter(None, batches):
        chunk = converted(batch, output.render, output.lines_of)
        yield [(None, chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk)]


def as_records(
    decode: Callable[[bytes], Any] | None, batches: Chunks, memory: TaskMemory
) -> Chunks:
    """Give each line of the chunks as a pair, for a task in Python."""
    for key, chunk in chain.from_iterable(batches):
        lines = split_lines(chunk, is_text=False) if chunk else []
        yield [(key, line) for line in (map(decode, lines) if decode else lines)]


def on_columns(name: str, *arguments: Any) -> Iterator[Any]:
    """Call a function of ``sorting``, so that only a task that sorts imports NumPy."""
    from daskmr.mrjob._adapter.programs import sorting

    return getattr(sorting, name)(*arguments)  # type: ignore[no-any-return]


def with_separator(fields: int, old: bytes, new: bytes, chunk: bytes) -> bytes:
    """Put ``new`` in place of the separator that follows the first ``fields`` of each line."""
    if old == new:
        return chunk

    def changed(line: bytes) -> bytes:
        *key, value = line.split(old, fields)
        return line if len(key) < fields else old.join(key) + new + value

    return b"\n".join(map(changed, chunk.split(b"\n")))


def each(change: Callable[[bytes], bytes], batches: Chunks, memory: TaskMemory) -> Chunks:
    """Apply ``change`` to each chunk."""
    return ([(key, change(chunk))] for key, chunk in chain.from_iterable(batches))
