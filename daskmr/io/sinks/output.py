"""The two shapes of output, one file and a folder of parts, from staging to commit."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from daskmr.core.records import Pair, Sink
from daskmr.errors import DaskmrError, OutputError
from daskmr.io.files.commit import PartFolder
from daskmr.io.files.listing import PART
from daskmr.io.files.staging import Staging, staging_in
from daskmr.io.files.storage import LOCAL, StorageOptions, discreet, explain, locate, safe_cause
from daskmr.io.sinks.base import Segment, Writer


class _Upstream(BaseException):
    """Carries a failure of the job past the handler for failures of the output."""


class StagedSink(Sink):
    """An output that workers stage and the driver publishes."""

    _staging: Staging | None = None

    def __init__(self, name: str, writer: Writer, storage_options: StorageOptions) -> None:
        self.name = discreet(name)
        self._target = name
        self.writer = writer
        self._options = storage_options

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def _inspect(self) -> tuple[str, list[str]]:
        """Check the target. Return the folder to stage in, and the files to be replaced."""

    @abstractmethod
    def _publish(self, partitions: Sequence[list[Segment]], schema: Any) -> int:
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
            self._protect(inputs, replaced)
            self._staging = staging_in(self.storage, parent)
            try:
                self._staging.create()
            except BaseException:
                self.abort()
                raise

    def write(self, partition: int, batches: Iterable[list[Pair]]) -> list[Segment]:
        def guarded() -> Iterator[list[Pair]]:
            try:
                yield from filter(None, batches)
            except Exception as error:
                raise _Upstream(error) from None

        try:
            with self._reporting():
                return self.writer.stage(guarded(), self.staging)
        except _Upstream as carrier:
            failure = carrier.args[0]
        raise failure

    def commit(self, receipts: Sequence[list[Segment]]) -> dict[str, int]:
        with self._reporting():
            schema = self.writer.common_schema([segment for part in receipts for segment in part])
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

    def _as_one_file(self, segments: Sequence[Segment], schema: Any) -> str:
        if len(segments) == 1 and segments[0].schema == schema:
            return segments[0].path
        path = self.staging.new_path()
        with self.storage.open(path, "wb") as file:
            self.writer.merge(segments, schema, self.staging, file)
        return path

    def _protect(self, inputs: Sequence[str], replaced: list[str]) -> None:
        doomed = {_identity(self.storage.address(path)) for path in replaced}
        for address in inputs if doomed else ():
            if _identity(address) in doomed:
                raise OutputError(
                    f"writing {self.name} would replace {discreet(address)}, which is an input of"
                    " this job; choose another output"
                )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (DaskmrError, MemoryError):
            raise
        except Exception as error:  # Each format and each store has exceptions of its own.
            raise OutputError(f"cannot write {self.name}: {explain(error)}") from safe_cause(error)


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

    def _publish(self, partitions: Sequence[list[Segment]], schema: Any) -> int:
        path = self._as_one_file([segment for part in partitions for segment in part], schema)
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

    def _publish(self, partitions: Sequence[list[Segment]], schema: Any) -> int:
        digits, suffix = max(5, len(str(len(partitions) - 1))), self.writer.part_suffix()
        parts = {
            f"{PART}{number:0{digits}}{suffix}": self._as_one_file(segments, schema)
            for number, segments in enumerate(partitions)
        }
        self._folder.replace(parts, self.staging)
        return len(parts)
