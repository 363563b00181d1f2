"""A source of file names, for callbacks that open the files themselves."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from tempfile import TemporaryDirectory
from typing import Any

from daskmr.context import current
from daskmr.files.listing import InputFile, Paths, base_name
from daskmr.files.pieces import Piece
from daskmr.files.storage import LOCAL, StorageOptions
from daskmr.mounts import visible_path
from daskmr.records import Batch, Source, Split
from daskmr.sources.base import FileBatch, FileSource, FileSplit, Reader


def read_paths(paths: Paths, *, storage_options: StorageOptions = None) -> Source:
    """Return a source with one split for each file, which holds the pair ``(path, local path)``.

    The local path is absolute and can be opened on the worker. A remote file is downloaded, and
    the copy lasts until the task ends. Nothing is decompressed.
    """
    return _PathSource(_PathReader(), paths, storage_options)


class _PathSource(FileSource):
    def splits(self, count: int) -> Sequence[Split]:
        shares = [[Piece(file)] for file in self.listing()] or [[]]
        return [FileSplit(self.reader, pieces) for pieces in shares]


class _PathReader(Reader):
    noun = "files"

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        yield _PathBatch(piece.file)


class _PathBatch(FileBatch):
    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._file = file._replace(compression=None)

    def place(self, index: int) -> str:
        return self.name

    def records(self) -> list[Any]:
        with self._file.open() as stream:
            if self._file.storage is LOCAL:
                return [visible_path(self._file.path)]
            folder = current().cleanup.enter_context(TemporaryDirectory(prefix="daskmr-"))
            path = os.path.join(folder, base_name(self._file.path) or "index")
            with open(path, "wb") as copy:
                shutil.copyfileobj(stream, copy)
            return [path]
