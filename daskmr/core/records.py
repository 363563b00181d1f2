"""The contracts between the engine and whatever reads or writes records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmr.core.generics import K, OfPairs, V

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from daskmr.errors import InputError

Pair = tuple[Any, Any]
#: The name of the field that is a record's key, or the names of those that make a tuple.
Key = str | tuple[str, ...]

#: The types whose values cannot change, and hold no other object.
ATOMS = frozenset({str, int, float, bytes, bool, type(None)})

#: About how many bytes of input make one batch. Small enough to stay in the CPU's cache.
BATCH_BYTES = 256 * 1024

#: What a source calls if ``pinned`` is going to take long, so that workers start meanwhile.
before_long_listing = ContextVar[Callable[[], None]]("daskmr_long_listing", default=lambda: None)


def key_names(key: Key) -> tuple[str, ...]:
    """Return the names of the fields in ``key``."""
    return (key,) if isinstance(key, str) else key


class CsvForm(NamedTuple):
    """How lines of CSV become dicts."""

    delimiter: str
    names: tuple[str, ...]
    #: The type of each column: ``str``, ``int`` or ``float``. An empty number is ``None``.
    kinds: tuple[Any, ...]


class RecordBatch(ABC):
    """Consecutive records of one split."""

    #: The fields that are each record's key, if the source has the option ``key=``.
    key: Key | None = None
    #: The file of each record, if each is a whole file. Otherwise all come from one.
    file_names: Sequence[str] | None = None

    @abstractmethod
    def records(self) -> list[Any]:
        """Return the records as Python objects. The engine calls this at most once."""

    @abstractmethod
    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        """Lazily give each of ``records`` its key, taking one record for each pair."""

    def place(self, index: int) -> str | None:
        """Say where record ``index`` came from, as ``file:line``. Called only after a failure."""
        return None

    def utf8(self) -> bytes | None:
        """Return the undecoded lines, with their line ends, if the records are UTF-8 lines."""
        return None

    def json(self) -> bytes | None:
        """Return the undecoded lines, as ``utf8`` does, if each record is a line of JSON."""
        return None

    def parse_line(self, offset: int, raw: bytes) -> list[Any] | InputError:
        """Return the record, if any, on line ``offset`` of ``json``, or what is wrong with it."""
        raise NotImplementedError

    def delimited(self) -> tuple[bytes, bytes] | None:
        """Return the undecoded records and the delimiter that ends each, but perhaps the last."""
        return None

    def strings(self) -> list[str] | None:
        """Return the records, if they are the texts of whole files and none of them is bad."""
        return None

    def csv(self) -> tuple[bytes, CsvForm] | None:
        """Return the undecoded lines and their form, if the records are plain CSV."""
        return None

    def table(self) -> pa.Table | None:
        """Return the records as columns, if they are dicts that were read as columns."""
        return None

    def frame(self) -> pd.DataFrame | None:
        """Return the records as a new DataFrame, if the source has its own way to make one."""
        return None

    def columns(self) -> Any:
        """Return the pairs as ``Columns``, a row for each record, if they were stored that way."""
        return None


class Split(ABC):
    """The input of one task. It is pickled to a worker, and ``str()`` names it in messages."""

    @abstractmethod
    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
        """Read the records in order, about ``size`` bytes at a time."""

    def has_columns(self) -> bool:
        """Tell whether any of its batches has ``columns``."""
        return False


class Source(OfPairs[K, V], ABC):
    """An input that workers read for themselves. ``str()`` describes it in ``explain``."""

    #: If a stage made it and it has no pairs, the fields that its values would have had.
    fields: Sequence[str] = ()

    @abstractmethod
    def size(self) -> int:
        """Estimate the bytes of data, uncompressed. Raises if the input is missing."""

    @abstractmethod
    def splits(self, count: int) -> Sequence[Split]:
        """Cut the input, in order, into about ``count`` even splits, and at least one."""

    def pinned(self) -> Source:
        """Return this source with its files listed, once, for one run. Raises if any is missing."""
        return self

    def with_whole_files(self) -> Source | None:
        """Return this source with each file in one split, if it has files that it might cut."""
        return None

    def sources(self) -> Sequence[Source]:
        """Return the sources that a union is made of, or else this one."""
        return [self]

    def shares(self, count: int) -> Sequence[int]:
        """Return how many splits each of its ``sources`` should have, for ``count`` tasks."""
        return [count]

    def dealt(self, splits: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
        """Deal the ``splits`` of each of its ``sources``, in order, to about ``count`` tasks."""
        return [[split] for split in splits[0]]

    def files(self) -> Sequence[str]:
        """Return the absolute paths or the URLs of the files that will be read."""
        return ()

    def columnar(self) -> type | None:
        """Return ``str`` if its batches have text, or ``dict`` for ``table`` or ``json``.

        All records of such a batch have the same key, unless it has a ``key`` or ``file_names``.
        """
        return None

    def modules(self) -> Sequence[str]:
        """Name the modules that reading it takes, for new workers to import while they wait."""
        return [type(self).__module__]

    def is_repeatable(self) -> bool:
        """Tell whether any two tasks that read a split are sure to find the same records."""
        return True

    def header(self) -> Sequence[str]:
        """Return the fields that it declares for its records, even if it has none."""
        return self.fields

    def has_keys(self) -> bool:
        """Tell whether its keys are known to be read from files, and so are not their paths."""
        return False

    def has_columns(self) -> bool:
        """Tell whether any of its batches is known to have ``columns``."""
        return False


class Sink(ABC):
    """An output. It is pickled to the workers after ``prepare``; ``str()`` names it."""

    @abstractmethod
    def prepare(self, inputs: Sequence[str]) -> None:
        """In the driver, before the job: refuse an output that cannot or must not be written."""

    @abstractmethod
    def write(self, partition: int, batches: Iterable[Any], memory: Any = None) -> Any:
        """On a worker: stage one partition, and return a small receipt for ``commit``.

        Each batch is a list of pairs, or ``Columns``. A partition can be written more than once,
        and only one receipt counts. A sink that holds pairs back keeps within the ``TaskMemory``.
        """

    def expect(self, fields: Sequence[str]) -> None:  # noqa: B027
        """In the driver, before ``commit``: there are no pairs, but values would have these."""

    def joined(self, receipts: Sequence[Any]) -> Any:
        """Return one receipt for a partition that several tasks have written, in this order."""
        return [item for receipt in receipts for item in receipt]

    @abstractmethod
    def commit(self, receipts: Sequence[Any]) -> dict[str, int]:
        """In the driver: publish the partitions, whose receipts come in order. Return tallies."""

    @abstractmethod
    def abort(self) -> None:
        """In the driver, after a failure or an interrupt: remove whatever was staged."""

    def folders(self) -> Sequence[str]:
        """Return the local folders that workers write in, once ``prepare`` has made them."""
        return ()
