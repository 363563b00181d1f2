"""What the writer of a format must provide, and how a value is spelled as text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import field
from functools import cache
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from shutil import copyfileobj
from typing import IO, TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar

from daskmr.columnar import Unsupported
from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.io.columns import is_missing
from daskmr.io.files.compression import CODECS, open_codec
from daskmr.io.naming import Naming

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

T = TypeVar("T")
Batch: TypeAlias = "list[Pair] | Columns"
#: Opens a new staged file, whose rows will have the given schema.
NewFile = Callable[[Any], AbstractContextManager[IO[bytes]]]
#: Staged files, each open until the next is asked for, with their schemas.
OpenFiles = Iterable[tuple[IO[bytes], Any]]
COPY_BYTES = 2**18
#: The types whose ``str`` is their cell.
PLAIN = frozenset({str, int, float, bool})


class EncodedRows(Protocol):
    """Rows that a writer has encoded, and that can still be put in another order. They pickle."""

    @property
    def data(self) -> Any:
        """The rows, as ``Writer.store`` takes them."""

    @property
    def nbytes(self) -> int:
        """The memory that they take."""

    def followed_by(self, others: Sequence[Any]) -> EncodedRows:
        """Return these rows and then those of ``others``."""

    def take(self, order: Any) -> EncodedRows:
        """Return all the rows, in the order of an array of their numbers."""

    def cut(self, bounds: Sequence[int]) -> Iterator[EncodedRows]:
        """Yield the rows between each of ``bounds`` and the next."""


@lazy_dataclass(frozen=True)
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
    def encoded(self, batch: Batch, schema: Any) -> tuple[Any, Any]:
        """Return ``schema``, as wide as ``batch`` needs it, and the batch's rows in that schema.

        The schema before a task's first batch is None.
        """

    @abstractmethod
    def store(self, encoded: Iterable[Any], schema: Any, file: IO[bytes]) -> None:
        """Write a file of some encoded rows, which are all in ``schema``."""

    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        """On a worker: write one partition, none of whose batches is empty."""

        def widening(schema: Any = None) -> Iterator[tuple[Any, Any]]:
            for batch in batches:
                schema, rows = self.encoded(batch, schema)
                yield schema, rows

        for schema, run in groupby(widening(), itemgetter(0)):
            with new_file(schema) as file:
                self.store(map(itemgetter(1), run), schema, file)

    def movable(self, encoded: Any, count: int) -> EncodedRows:
        """Return ``count`` encoded rows in a form that a partitioned output can rearrange."""
        from daskmr.io.regrouping import Lines

        return Lines.of(encoded)

    def widened(self, encoded: Any, schema: Any, wider: Any) -> Any:
        """Return some encoded rows in a wider schema."""
        return encoded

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

    def encoded(self, batch: Batch, schema: None) -> tuple[None, bytes]:
        return None, converted(batch, self.encode, self.encode_columns)

    def store(self, encoded: Iterable[bytes], schema: None, file: IO[bytes]) -> None:
        with open_codec(self.compression, file, "wb") as target:
            for lines in encoded:
                target.write(lines)

    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        with new_file(None) as file:  # Even with no lines, a compressed file has some bytes.
            self.store((self.encoded(batch, None)[1] for batch in batches), None, file)

    def merge(self, files: OpenFiles, schema: Any, target: IO[bytes]) -> None:
        for file, _ in files:
            copyfileobj(file, target, COPY_BYTES)


def converted(
    batch: Batch, of_rows: Callable[[list[Pair]], T], of_columns: Callable[[Columns], T]
) -> T:
    """Call the function for the batch's form. Columns that are ``Unsupported`` go as rows."""
    if isinstance(batch, list):
        return of_rows(batch)
    with suppress(Unsupported):
        return of_columns(batch)
    return of_rows(list(zip(batch.keys.tolist(), batch.values.tolist())))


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


def json_cells(values: Sequence[Any]) -> list[str] | None:
    """Return the ``cell`` of each value if all are plain dicts, lists or tuples, or else None."""
    are_holders = {dict, list, tuple}.issuperset(map(type, values))
    return _json_form().all_as_json(values) if values and are_holders else None


def as_utf8(text: str) -> bytes:
    """Encode cells, giving back the original bytes of any that were not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


@cache
def _json_form() -> Any:
    return import_module("daskmr.io.json_form")  # Most jobs have no use for its libraries.
