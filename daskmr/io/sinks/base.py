"""What an output format must provide, and the part that all line formats share."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, ClassVar, NamedTuple

from daskmr.core.records import Pair
from daskmr.io.files.compression import CODECS, through
from daskmr.io.files.staging import Staging

_COPY_BYTES = 2**20


class Segment(NamedTuple):
    """A staged file that is valid on its own. A partition starts another if its columns change."""

    path: str
    schema: Any = None


@dataclass(frozen=True)
class Writer(ABC):
    """An output format."""

    #: What follows the number in the name of a part.
    suffix: ClassVar[str] = ""
    compression: str | None

    def part_suffix(self) -> str:
        """Return ``suffix`` with that of the compression."""
        return self.suffix + (CODECS[self.compression].suffix if self.compression else "")

    @abstractmethod
    def stage(self, batches: Iterable[list[Pair]], staging: Staging) -> list[Segment]:
        """On a worker: write one partition, none of whose batches is empty."""

    def common_schema(self, segments: Sequence[Segment]) -> Any:
        """Return the schema that holds all ``segments``."""
        return None

    def header_tallies(self, schema: Any) -> dict[str, int]:
        """Return what the header of each published file adds to the report."""
        return {}

    @abstractmethod
    def merge(
        self, segments: Sequence[Segment], schema: Any, staging: Staging, file: IO[bytes]
    ) -> None:
        """In the driver: write ``segments``, of which there may be none, as one ``file``."""

    @contextmanager
    def create(self, staging: Staging, path: str) -> Iterator[IO[bytes]]:
        """On a worker: open a new staged file through the compression."""
        with staging.open_on_worker(path) as raw, through(self.compression, raw, "wb") as file:
            yield file


class LineWriter(Writer):
    """A format with no header, whose files can be laid end to end, even when compressed."""

    @abstractmethod
    def encode(self, pairs: list[Pair]) -> bytes:
        """Return a line for each pair."""

    def stage(self, batches: Iterable[list[Pair]], staging: Staging) -> list[Segment]:
        path = staging.new_path()
        with self.create(staging, path) as file:
            for batch in batches:
                file.write(self.encode(batch))
        return [Segment(path)]

    def merge(
        self, segments: Sequence[Segment], schema: Any, staging: Staging, file: IO[bytes]
    ) -> None:
        for segment in segments:
            with staging.storage.open(segment.path) as part:
                shutil.copyfileobj(part, file, _COPY_BYTES)
