"""The two shapes of output, one file and a folder of parts, from staging to commit."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from copy import copy
from typing import IO, Any, NamedTuple

from daskmr.core.records import Sink
from daskmr.errors import DaskmrError, OutputError
from daskmr.io.files.commit import LocalStaging, PartFolder, RemoteStaging, Staging
from daskmr.io.files.listing import locate
from daskmr.io.files.storage import (
    LOCAL,
    PART,
    StorageOptions,
    describe_error,
    redact,
    safe_cause,
)
from daskmr.io.writers import Batch, Writer


class StagedFile(NamedTuple):
    """A file that a task has written, and that is valid on its own."""

    path: str
    schema: Any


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
        with self._reporting():
            storage, path = locate(self._target, self._options)
            return _identity(storage.address(path.rstrip("/")))

    @abstractmethod
    def _inspect(self) -> tuple[str, list[str]]:
        """Check the target. Return the folder to stage in, and the files to be replaced."""

    @abstractmethod
    def _publish(self, partitions: Sequence[list[StagedFile]], schema: Any) -> int:
        """Put the staged partitions in place. Return how many files they make."""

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

    def write(self, partition: int, batches: Iterable[Batch]) -> list[StagedFile]:
        files: list[StagedFile] = []

        def new_file(schema: Any) -> AbstractContextManager[IO[bytes]]:
            files.append(StagedFile(self.staging.new_path(), schema))
            return self.staging.open_on_worker(files[-1].path)

        def guarded() -> Iterator[Batch]:
            try:
                yield from filter(None, batches)
            except Exception as error:
                raise _JobFailure(error) from None

        try:
            with self._reporting():
                self.writer.write(guarded(), new_file)
            return files
        except _JobFailure as carrier:
            failure = carrier.args[0]
        raise failure

    def commit(self, receipts: Sequence[list[StagedFile]]) -> dict[str, int]:
        with self._reporting():
            schema = self.writer.common_schema([file.schema for part in receipts for file in part])
            files = self._publish(receipts, schema)
        self.staging.sweep()
        self.abort()
        return {name: files * count for name, count in self.writer.header_tallies(schema).items()}

    def abort(self) -> None:
        if self._staging is not None:
            self._staging.remove()
            self._staging = None

    def folders(self) -> Sequence[str]:
        return [self._staging.folder] if self._staging and self.storage is LOCAL else []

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

    def _publish(self, partitions: Sequence[list[StagedFile]], schema: Any) -> int:
        path = self._as_one_file([file for part in partitions for file in part], schema)
        self.storage.move(self.staging.adopt(path, self.path), self.path)
        return 1


class FolderSink(StagedSink):
    """A folder with a file for each partition."""

    def _inspect(self) -> tuple[str, list[str]]:
        entry = self.storage.entry(self.path)
        if entry and not entry.is_folder:
            raise OutputError(f"cannot write the folder {self.name}: a file has that name")
        self._folder = PartFolder(self.name, self.storage, self.path)
        return self.path, [f"{self.path}/{name}" for name in self._folder.own_files()]

    def _publish(self, partitions: Sequence[list[StagedFile]], schema: Any) -> int:
        digits, suffix = max(5, len(str(len(partitions) - 1))), self.writer.part_suffix()
        parts = {
            f"{PART}{number:0{digits}}{suffix}": self._as_one_file(files, schema)
            for number, files in enumerate(partitions)
        }
        self._folder.replace(parts, self.staging)
        return len(parts)
