"""A source of file names, for callbacks that open the files themselves."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from daskmr.core.context import current
from daskmr.core.mounts import visible_path
from daskmr.core.records import BATCH_BYTES, RecordBatch, Source, Split
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import LineFormat, LineReader
from daskmr.io.files.listing import Paths
from daskmr.io.files.opening import changed_file
from daskmr.io.files.signatures import SIGNATURE_BYTES
from daskmr.io.files.storage import LOCAL, StorageOptions, base_name
from daskmr.io.readers import FileBatch, FileSource, FileSplit, Reader


def read_paths(paths: Paths, *, storage_options: StorageOptions = None) -> Source:
    """Return a source with one split for each file, which holds the pair ``(path, local path)``.

    The local path is absolute and can be opened on the worker. A remote file, or one that has
    grown since the job started, is copied as it was then, and the copy lasts until the task ends.
    Nothing is decompressed.
    """
    return _PathSource(_PathReader(), paths, storage_options)


class _PathSource(FileSource):
    opens_archives = False

    def splits(self, count: int) -> Sequence[Split]:
        shares = [[Piece(file)] for file in self.listing()] or [[]]
        return [FileSplit(self.reader, pieces) for pieces in shares]


class _PathReader(Reader):
    noun = "files"

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        yield _PathBatch(piece.file)


class _PathBatch(FileBatch):
    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._is_compressed = file.compression is not None
        self._file = file._replace(compression=None)

    def place(self, index: int) -> str:
        return self.name

    def records(self) -> list[Any]:
        file, cleanup = self._file, current().cleanup
        with file.open() as stream:
            has_grown = bool(stream.appended())
            if file.storage is LOCAL and not has_grown:
                stream.check_all()
                cleanup.enter_context(_unchanged(file))
                return [visible_path(file.path)]
            folder = cleanup.enter_context(TemporaryDirectory(prefix="daskmr-"))
            path = os.path.join(folder, base_name(file.path) or "index")
            with open(path, "wb") as copy:
                start = stream.read(SIGNATURE_BYTES)
                if has_grown and not self._is_compressed and b"\0" not in start:
                    # It is a log, whose last line may be half written.
                    lines = LineReader(Piece(file), LineFormat(None, sys.maxsize), BATCH_BYTES)
                    copy.writelines(chunk.data for chunk in lines)
                else:
                    copy.write(start)
                    shutil.copyfileobj(stream, copy)
            return [path]


@contextmanager
def _unchanged(file: InputFile) -> Iterator[None]:
    """Check a file after a callback has read it by its path, and so to whatever end it had."""
    yield
    with file.open() as stream:
        if stream.appended():
            raise changed_file(file.name, "it grew while a callback was reading it")
        stream.check_all()
