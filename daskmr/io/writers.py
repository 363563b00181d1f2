"""What the writer of a format must provide, and how a value is spelled as text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

from daskmr.columnar import Unsupported
from daskmr.core.records import Pair
from daskmr.io.columns import is_missing
from daskmr.io.files.compression import CODECS, open_codec
from daskmr.io.naming import Naming

if TYPE_CHECKING:
    from daskmr.columnar.producing import Columns

T = TypeVar("T")
Batch: TypeAlias = "list[Pair] | Columns"
#: Opens a new staged file, whose rows will have the given schema.
NewFile = Callable[[Any], AbstractContextManager[IO[bytes]]]
#: Staged files, each open until the next is asked for, with their schemas.
OpenFiles = Iterable[tuple[IO[bytes], Any]]
_COPY_BYTES = 2**20
#: The types whose ``str`` is their cell.
PLAIN = frozenset({str, int, float, bool})


@dataclass(frozen=True)
class Writer(ABC):
    """An output format. It turns pairs into bytes, and the sink decides where those go.

    The columns are known only when the last pair has been seen. So a task starts a new file
    whenever its schema has to widen, and the driver merges the files that make up one part. A
    single file that already has the common schema is published as it is.
    """

    #: What follows the number in the name of a part.
    suffix: ClassVar[str] = ""
    compression: str | None
    naming: Naming = field(default_factory=Naming, kw_only=True)

    @classmethod
    def of(cls, compression: str | None, naming: Naming, exact: bool) -> Writer:
        """Return the format's writer for the options of ``write_to``."""
        return cls(compression, naming=naming)

    def part_suffix(self) -> str:
        """Return ``suffix`` with that of the compression."""
        return self.suffix + (CODECS[self.compression].suffix if self.compression else "")

    @abstractmethod
    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        """On a worker: write one partition, none of whose batches is empty."""

    def common_schema(self, schemas: Sequence[Any]) -> Any:
        """Return the schema that can hold the rows of all ``schemas``."""
        return None

    def header_tallies(self, schema: Any) -> dict[str, int]:
        """Return what the header of each published file adds to the report."""
        return {}

    @abstractmethod
    def merge(self, files: OpenFiles, schema: Any, target: IO[bytes]) -> None:
        """In the driver: write the rows of ``files``, of which there may be none, to ``target``."""


class LineWriter(Writer):
    """A format with no header, whose files can be laid end to end, even when compressed."""

    @abstractmethod
    def encode(self, pairs: list[Pair]) -> bytes:
        """Return a line for each pair, or raise ``ValueError`` for one that cannot be written.

        ``cell`` gives the text of a value.
        """

    def encode_columns(self, pairs: Columns) -> bytes:
        """Return what ``encode`` would for the same pairs, or raise ``Unsupported``."""
        raise Unsupported("a format that is written from rows")

    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        with new_file(None) as raw, open_codec(self.compression, raw, "wb") as file:
            for batch in batches:
                file.write(converted(batch, self.encode, self.encode_columns))

    def merge(self, files: OpenFiles, schema: Any, target: IO[bytes]) -> None:
        for file, _ in files:
            copy_rest(file, target)


def copy_rest(file: IO[bytes], target: IO[bytes]) -> None:
    """Copy what is left of ``file``."""
    for block in iter(partial(file.read, _COPY_BYTES), b""):
        target.write(block)


def converted(
    batch: Batch, of_rows: Callable[[list[Pair]], T], of_columns: Callable[[Columns], T]
) -> T:
    """Call the function for the batch's form. Columns that are ``Unsupported`` go as rows."""
    if isinstance(batch, list):
        return of_rows(batch)
    with suppress(Unsupported):
        return of_columns(batch)
    return of_rows(rows_of(batch))


def rows_of(batch: Batch) -> list[Pair]:
    """Return the pairs of a batch in either form."""
    return batch if isinstance(batch, list) else list(zip(*(column.tolist() for column in batch)))


def cell(value: object) -> str:
    """Return the text of a value: nothing for ``None``, JSON for a collection, else ``str``."""
    if type(value) in PLAIN:
        return str(value)
    if value is None or is_missing(type(value)):
        return ""
    if isinstance(value, str):
        return "".join([value, ""])  # For a string enum, this gives the value and not the name.
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, Iterable):
        # The ``str`` of a long array would leave out its middle.
        text: str = _json_form().as_json(value)
    elif "{" in (text := str(value)):
        text = _json_form().with_sorted_sets(text, value, set())
    return text


def as_utf8(text: str) -> bytes:
    """Encode cells, giving back the original bytes of any that were not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


@cache
def _json_form() -> Any:
    return import_module("daskmr.io.json_form")  # Most jobs have no use for its libraries.
