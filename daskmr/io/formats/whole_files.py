"""Files that are each one record, such as images or documents."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.records import Pair, RecordBatch, Source
from daskmr.errors import InputError
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import MAX_RECORD, LineFormat, undecodable
from daskmr.io.files.listing import Paths
from daskmr.io.files.signatures import SIGNATURE_BYTES, refuse_by_content
from daskmr.io.files.storage import StorageOptions
from daskmr.io.readers import FileSource, Reader

#: What a file counts for in a batch, beyond its bytes.
_OVERHEAD = 256


def read_files(
    paths: Paths,
    encoding: str | None = None,
    *,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of one ``(path, content)`` pair for each file.

    Args:
        paths: as for ``read_text``, so files are decompressed and an archive gives its members.
        encoding: with one, the content is text in which each line ends with LF, as it does for
            Python's ``open``. Without, it is bytes.
        storage_options: passed to the fsspec file system of a URL.
        max_record: a file of more bytes than this fails the job.
    """
    reader = _WholeFiles(LineFormat.of_text(encoding, max_record), encoding is not None)
    return FileSource(reader, paths, storage_options)


@lazy_dataclass(frozen=True)
class _WholeFiles(Reader):
    noun = "whole files"
    form: LineFormat
    is_text: bool

    def check(self, file: InputFile) -> None:
        if not file.compression and (file.size or 0) > self.form.max_record:
            raise self.form.too_long(file.name, f": the file has {file.size:,}")

    def can_cut(self, file: InputFile) -> bool:
        return False

    def columnar(self) -> type | None:
        return str if self.is_text else None

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        return self.read([piece], size)

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[RecordBatch]:
        files, room = [], size
        for file, _, _ in pieces:
            content = file.read(self.form.max_record + 1)
            if len(content) > self.form.max_record:
                raise self.form.too_long(file.name)
            files.append((file.name, content))
            if (room := room - len(content) - _OVERHEAD) <= 0:
                yield _FilesBatch(files, self.form if self.is_text else None)
                files, room = [], size
        if files:
            yield _FilesBatch(files, self.form if self.is_text else None)


class _FilesBatch(RecordBatch):
    file_names: list[str]

    def __init__(self, files: list[tuple[str, bytes]], form: LineFormat | None) -> None:
        self._files = files
        self._form = form
        self.file_names = [name for name, _ in files]

    def records(self) -> list[Any]:
        if self._form is None:
            return [content for _, content in self._files]
        self.file_names, texts = [], []
        for name, content in self._files:
            try:
                texts.append(_text_of(name, content, self._form))
                self.file_names.append(name)
            except InputError as error:
                error.arguments = name, content
                current().reject(error)
        return texts

    def strings(self) -> list[str] | None:
        if self._form is not None:
            with suppress(InputError):
                return [_text_of(*file, self._form) for file in self._files]
        return None

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(self.file_names, records)

    def place(self, index: int) -> str:
        return self.file_names[index]


def _text_of(name: str, content: bytes, form: LineFormat) -> str:
    refuse_by_content(name, content[:SIGNATURE_BYTES], form.encoding)
    try:
        text = content.decode(form.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(undecodable(form), place=name) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
