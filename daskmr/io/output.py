"""The two shapes of output, one file and a folder of parts, from staging to commit."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import IO, Any, NamedTuple

from daskmr.core.records import Sink
from daskmr.errors import DaskmrError, OutputError
from daskmr.io.files.commit import LocalStaging, RemoteStaging, Staging
from daskmr.io.files.listing import locate
from daskmr.io.files.part_folder import PartFolder
from daskmr.io.files.storage import (
    LOCAL,
    PART,
    StorageOptions,
    describe_error,
    is_hidden,
    redact,
    safe_cause,
)
from daskmr.io.writers import Batch, Writer
from daskmr.memory.budget import TaskMemory


class StagedFile(NamedTuple):
    """A file that a task has written, and that is valid on its own."""

    path: str
    schema: Any
    #: In a partitioned table, the text of each column that its folders will hold.
    folder: tuple[str | None, ...] = ()


class _JobFailure(BaseException):
    """Wraps an error from the job's own code, so that it is not reported as one of the output."""


class StagedSink(Sink):
    """An output that workers stage and the driver publishes."""

    _staging: Staging | None = None

    def __init__(self, name: str, writer: Writer, storage_options: StorageOptions) -> None:
        self.name = redact(name)
        self._target = name
        self.writer = writer
        self._options = storage_options

    def __str__(self) -> str:
        return self.name

    def written_by(self, writer: Writer) -> StagedSink:
        """Return the same output in another format."""
        sink = copy(self)
        sink.writer = writer
        return sink

    def address(self) -> object:
        """Return what is equal for two names of one output."""
        return _identity(self._full_name())

    def _full_name(self) -> str:
        with self._reporting():
            storage, path = locate(self._target, self._options)
            if storage is LOCAL:
                return os.path.realpath(path).replace(os.sep, "/")
            return storage.address(path.rstrip("/"))

    @abstractmethod
    def _inspect(self) -> tuple[str, list[str]]:
        """Check the target. Return the folder to stage in, and the files to be replaced."""

    @abstractmethod
    def _publish(self, receipts: Sequence[list[Any]]) -> tuple[int, Any]:
        """Put the staged partitions in place. Return how many files they make, and their schema."""

    @property
    def staging(self) -> Staging:
        """The staging folder of the current run."""
        assert self._staging is not None, "prepare() comes first"
        return self._staging

    def prepare(self, inputs: Sequence[str]) -> None:
        with self._reporting():
            self.storage, self.path = locate(self._target, self._options)
            if self.storage is LOCAL:
                self.path = os.path.realpath(self.path)
            parent, replaced = self._inspect()
            self._refuse_replacing_inputs(inputs, replaced)
            kind = LocalStaging if self.storage is LOCAL else RemoteStaging
            self._staging = kind(self.storage, parent)
            try:
                self._staging.create()
            except BaseException:
                self.abort()
                raise

    def expect(self, fields: Sequence[str]) -> None:
        self.writer = replace(self.writer, naming=self.writer.naming.expecting(fields))

    def write(
        self, partition: int, batches: Iterable[Batch], memory: TaskMemory | None = None
    ) -> list[Any]:
        def guarded() -> Iterator[Batch]:
            try:
                yield from filter(None, batches)
            except Exception as error:
                raise _JobFailure(error) from None

        try:
            with self._reporting():
                return list(self._write(guarded(), memory))
        except _JobFailure as carrier:
            failure = carrier.args[0]
        raise failure

    def _write(self, batches: Iterable[Batch], memory: TaskMemory | None) -> Iterable[Any]:
        """Stage a task's pairs, and give the items of its receipt."""
        files: list[StagedFile] = []

        def new_file(schema: Any) -> AbstractContextManager[IO[bytes]]:
            files.append(StagedFile(self.staging.new_path(), schema))
            return self.staging.open_on_worker(files[-1].path)

        self.writer.write(batches, new_file)
        return files

    def commit(self, receipts: Sequence[list[Any]]) -> dict[str, int]:
        with self._reporting():
            files, schema = self._publish(receipts)
        self.staging.sweep()
        self.abort()
        return {name: files * count for name, count in self.writer.header_tallies(schema).items()}

    def abort(self) -> None:
        if self._staging is not None:
            self._staging.remove()
            self._staging = None

    def folders(self) -> Sequence[str]:
        return [self._staging.folder] if self._staging and self.storage is LOCAL else []

    def _schema_of(self, files: Iterable[StagedFile]) -> Any:
        return self.writer.common_schema(list(dict.fromkeys(file.schema for file in files)))

    def _as_one_file(self, files: Sequence[StagedFile], schema: Any) -> str:
        """Return the path of a staged file that has all the rows of ``files``, in ``schema``."""

        def opened() -> Generator[tuple[IO[bytes], Any]]:
            for file in files:
                with self.storage.open(file.path) as stream:
                    yield stream, file.schema
                if self.storage is LOCAL:  # The disk then holds the output once, and not twice.
                    with suppress(OSError):
                        os.remove(file.path)

        if len(files) == 1 and files[0].schema == schema:
            return files[0].path
        path = self.staging.new_path()
        with self.storage.open(path, "wb") as target, closing(opened()) as streams:
            self.writer.merge(streams, schema, target)
        return path

    def _refuse_replacing_inputs(self, inputs: Sequence[str], replaced: list[str]) -> None:
        targets = {_identity(self.storage.address(path)) for path in replaced}
        for address in inputs if targets else ():
            if _identity(address) in targets:
                raise OutputError(
                    f"writing {self.name} would replace {redact(address)}, which is an input of"
                    " this job; choose another output"
                )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (DaskmrError, MemoryError):
            raise
        except Exception as error:  # Each format and each store has exceptions of its own.
            raise OutputError(f"cannot write {self.name}: {describe_error(error)}") from safe_cause(
                error
            )


def _identity(address: str) -> object:
    """Return what is equal for two names of one file."""
    try:
        status = os.stat(address)
    except OSError:
        return address
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(address)


class FileSink(StagedSink):
    """One file, which a rename replaces."""

    def _inspect(self) -> tuple[str, list[str]]:
        entry = self.storage.entry(self.path)
        if entry and (entry.is_folder or entry.size is None):
            raise OutputError(f"cannot write {self.name}: it is there, and is not a plain file")
        return os.path.dirname(self.path), [self.path] if entry else []

    def _publish(self, receipts: Sequence[list[StagedFile]]) -> tuple[int, Any]:
        files = list(chain.from_iterable(receipts))
        path = self._as_one_file(files, schema := self._schema_of(files))
        self.storage.move(self.staging.adopt(path, self.path), self.path)
        return 1, schema


class FolderSink(StagedSink):
    """A folder with a file for each partition."""

    is_partitioned = False

    def would_list(self, other: StagedSink) -> bool:
        """Tell whether a reader of this folder would read the output ``other`` too."""
        before, _, below = other._full_name().partition(f"{self._full_name()}/")
        return not before and not any(map(is_hidden, below.split("/")))

    def _inspect(self) -> tuple[str, list[str]]:
        entry = self.storage.entry(self.path)
        if entry and not entry.is_folder:
            raise OutputError(f"cannot write the folder {self.name}: a file has that name")
        self._folder = PartFolder(self.name, self.storage, self.path, self.is_partitioned)
        return self.path, [f"{self.path}/{name}" for name in self._folder.own_files()]

    def _publish(self, receipts: Sequence[list[StagedFile]]) -> tuple[int, Any]:
        names = (self._part_name(number, len(receipts)) for number in range(len(receipts)))
        return self._replace(dict(zip(names, receipts)))

    def _part_name(self, number: int, count: int) -> str:
        return f"{PART}{number:0{max(5, len(str(count - 1)))}}{self.writer.part_suffix()}"

    def _replace(
        self, parts: Mapping[str, list[StagedFile]], types: Mapping[str, str] | None = None
    ) -> tuple[int, Any]:
        """Make one file of each of ``parts``, and publish those in place of the earlier output."""
        schema = self._schema_of(chain.from_iterable(parts.values()))
        paths = {name: self._as_one_file(files, schema) for name, files in parts.items()}
        self._folder.replace(paths, self.staging, types)
        return len(paths), schema
