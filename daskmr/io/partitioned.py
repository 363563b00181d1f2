"""The output that ``partition_by=`` makes: a folder for each value, with a part from each task."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmr.columnar import Unsupported
from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.io.columns import is_missing
from daskmr.io.files.partitions import KINDS, folder_name, folder_names
from daskmr.io.naming import Naming
from daskmr.io.output import FolderSink, StagedFile
from daskmr.io.regrouping import Numbered, grouped
from daskmr.io.writers import Batch, rows_of
from daskmr.memory.budget import TaskMemory

if TYPE_CHECKING:
    from daskmr.columnar.producing import Columns

MOST_FOLDERS = 100_000
_TOO_MANY = (
    f"partition_by= would make over {MOST_FOLDERS:,} folders; choose a column with fewer values, "
    "such as a day in place of a moment"
)
#: Equal values of these types are spelled alike, which is not so for 0.0 and -0.0.
_SPELLED_ALIKE = frozenset({str, bool, int, date})
#: What is used outside a job, where there is no task to have a budget.
_BUDGET = 2**28

#: The text of each of the columns, or None for a gap.
Texts = tuple[str | None, ...]


class Found(NamedTuple):
    """What a task says of the columns, after its files. It has one for each that any pair had."""

    column: str
    #: The type of its values, unless they were all None.
    kind: type | None


class _Folders:
    """Numbers the folders of one task's pairs, from 0."""

    def __init__(self, naming: Naming) -> None:
        self._naming, self._columns = naming, naming.omitted
        self.numbers: dict[Texts, int] = {}
        self.kinds: dict[str, type | None] = {}
        self._of_values: dict[Any, int] = {}
        self._of_columns: Any = None
        #: The number of the folder for each number that ``_of_columns`` has given out.
        self._translation: Any = None

    def numbered(self, batch: Batch) -> Numbered:
        """Return ``batch`` with the number of each pair's folder."""
        if not isinstance(batch, list):
            with suppress(Unsupported):
                return Numbered.of(self._number_columns(batch), batch)
            batch = rows_of(batch)
        return Numbered.of(self._number_rows(batch), batch)

    def _number_rows(self, pairs: list[Pair]) -> list[int]:
        table = self._naming.table(pairs, self._columns)
        return self._number_values(table, len(pairs))

    def _number_values(self, table: dict[str, list[Any]], rows: int) -> list[int]:
        columns = [
            self._comparable(name, table[name]) if name in table else [None] * rows
            for name in self._columns
        ]
        places: list[Any] = columns[0] if len(columns) == 1 else list(zip(*columns))
        for place in dict.fromkeys(places).keys() - self._of_values.keys():
            texts = tuple(map(_text, [place] if len(columns) == 1 else place))
            for column, text in zip(self._columns, texts):
                folder_name(column, text)  # A value that cannot name one fails the job now.
            self._of_values[place] = self.numbers.setdefault(texts, len(self.numbers))
        if len(self.numbers) > MOST_FOLDERS:
            raise ValueError(_TOO_MANY)
        return list(map(self._of_values.__getitem__, places))

    def _comparable(self, column: str, values: list[Any]) -> list[Any]:
        """Note the type of ``values``. Return what is equal for those that share a folder."""
        classes = set(map(type, values)) - {type(None)}
        if not classes <= KINDS.keys():
            values = [_plain(column, value) for value in values]
            classes = set(map(type, values)) - {type(None)}
        for kind in classes or [None]:
            _note(self.kinds, Found(column, kind and next(k for k in KINDS if issubclass(kind, k))))
        return values if classes <= _SPELLED_ALIKE else list(map(_text, values))

    def _number_columns(self, pairs: Columns) -> Any:
        """Number the rows with the kernels for keys. Python sees one row of each new folder."""
        import numpy as np

        from daskmr.columnar.columns import Tuples, type_of, variants
        from daskmr.columnar.keys import KeyNumbers, grown

        table = self._naming.table_of_columns(pairs, self._columns)
        kinds = {type_of(shape) for column in table.values() for _, shape in variants(column)}
        if len(table) == len(self._columns) and kinds - {type(None)} <= _SPELLED_ALIKE:
            if self._of_columns is None:
                self._of_columns, self._translation = KeyNumbers(), np.full(0, -1)
            fields = tuple(table[name] for name in self._columns)
            keys = self._of_columns.number(fields[0] if len(fields) == 1 else Tuples(fields))
            self._translation = known = grown(self._translation, self._of_columns.count, -1)
            if len(rows := np.flatnonzero(known.take(keys) < 0)):
                new, firsts = np.unique(keys.take(rows), return_index=True)
                samples = {name: each.take(rows[firsts]).tolist() for name, each in table.items()}
                known[new] = self._number_values(samples, len(new))
            return known.take(keys)
        values = {name: column.tolist() for name, column in table.items()}
        return np.array(self._number_values(values, len(pairs.keys)))


def _plain(column: str, value: Any) -> Any:
    """Return ``value`` as one of the ``KINDS``, if it is NumPy's or an enum's, or None."""
    if value is None or is_missing(type(value)):
        return None
    if isinstance(value, str):
        return "".join([value, ""])  # For a string enum, this gives the value and not the name.
    if type(value).__module__ == "numpy" and not value.ndim and value.dtype.kind not in "mM":
        value = value.item()
    kind: Any = next((kind for kind in KINDS if isinstance(value, kind)), None)
    if kind is None or getattr(value, "nanosecond", None):
        raise TypeError(
            f"column {column!r} holds {shorten(value)}, but a folder is named by text, a number, a "
            "bool, a date or a datetime"
        )
    return kind(value) if kind in (int, float) else value


def _text(value: Any) -> str | None:
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def _note(kinds: dict[str, type | None], found: Found) -> None:
    """Add a column's type to ``kinds``. A second type is refused, since 1 and "1" look alike."""
    known = kinds[found.column] = kinds.get(found.column) or found.kind
    if known and found.kind and known is not found.kind:
        names = " and ".join(sorted([known.__name__, found.kind.__name__]))
        raise TypeError(
            f"column {found.column!r} has both {names}, but a column of folders holds one type; "
            "convert the values"
        )


class PartitionedSink(FolderSink):
    """A table whose writer leaves out some columns, because the names of folders hold them."""

    is_partitioned = True

    def _write(
        self, batches: Iterable[Batch], memory: TaskMemory | None
    ) -> Iterator[StagedFile | Found]:
        folders = _Folders(self.writer.naming)
        memory = memory or TaskMemory(current(), _BUDGET, None, None)
        texts: list[Texts] = []
        for number, own in grouped(map(folders.numbered, batches), folders.numbers.__len__, memory):
            texts = texts or list(folders.numbers)
            yield from (file._replace(folder=texts[number]) for file in self._staged(own))
        yield from map(Found._make, folders.kinds.items())

    def _publish(self, receipts: Sequence[list[Any]]) -> tuple[int, Any]:
        columns = self.writer.naming.omitted
        kinds: dict[str, type | None] = {}
        staged: dict[tuple[Texts, int], list[StagedFile]] = defaultdict(list)
        for number, receipt in enumerate(receipts):
            for item in receipt:
                if isinstance(item, Found):
                    _note(kinds, item)
                else:
                    staged[item.folder, number].append(item)
        if not staged:  # With no file at all, readers would find neither a table nor its columns.
            return super()._publish([[]])
        if lacked := [column for column in columns if column not in kinds]:
            present = self.writer.naming.key_names
            raise ValueError(
                f"partition_by= names {lacked[0]!r}, but no value has such a field, and the key's "
                f"columns are {list(present)}"
            )
        paths = _paths(columns, {texts for texts, _ in staged})
        # In this order, that of the columns does not depend on the tasks.
        places = sorted(staged, key=lambda place: (paths[place[0]], place[1]))
        parts = {
            f"{paths[texts]}/{self._part_name(number, len(receipts))}": staged[texts, number]
            for texts, number in places
        }
        return self._replace(parts, {c: (kinds[c] or str).__name__ for c in columns})


def _paths(columns: Sequence[str], folders: set[Texts]) -> dict[Texts, str]:
    if len(folders) > MOST_FOLDERS:
        raise ValueError(_TOO_MANY)
    names = [folder_names(column, set(texts)) for column, texts in zip(columns, zip(*folders))]
    return {texts: "/".join(map(dict.__getitem__, names, texts)) for texts in folders}
