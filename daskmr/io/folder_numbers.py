"""On a worker: which folder of a partitioned table each pair goes to."""

from __future__ import annotations

from datetime import date
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmr.columnar.columns.buffer import Array
from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.io.columns import is_missing
from daskmr.io.files.partitions import KINDS, Texts, check_count, folder_name, note_type
from daskmr.io.naming import Naming
from daskmr.io.writers import Batch, converted

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

#: Equal values of these types are spelled alike, which is not so for 0.0 and -0.0.
_SPELLED_ALIKE = frozenset({str, bool, int, date})


class Folders:
    """Numbers the folders of one task's pairs, from 0."""

    def __init__(self, naming: Naming) -> None:
        self._naming, self._columns = naming, naming.omitted
        #: What names each folder, by its number.
        self.texts: list[Texts] = []
        self.kinds: dict[str, type | None] = {}
        self._of_values: dict[Any, int] = {}
        self._of_columns: Any = None
        #: The number of the folder for each number that ``_of_columns`` has given out.
        self._translation: Any = None

    def of(self, batch: Batch) -> Array:
        """Return the number of each pair's folder."""
        return converted(batch, self._number_rows, self._number_columns).astype(np.int32)

    def _number_rows(self, pairs: list[Pair]) -> Array:
        return np.array(self._number_values(self._naming.table(pairs, self._columns), len(pairs)))

    def _number_values(self, table: dict[str, list[Any]], rows: int) -> list[int]:
        columns = [
            self._comparable(name, table[name]) if name in table else [None] * rows
            for name in self._columns
        ]
        places: list[Any] = columns[0] if len(columns) == 1 else list(zip(*columns))
        for place in filterfalse(self._of_values.__contains__, dict.fromkeys(places)):
            texts = tuple(map(_text, [place] if len(columns) == 1 else place))
            for column, text in zip(self._columns, texts):
                folder_name(column, text)  # A value that cannot name one fails the job now.
            self._of_values[place] = len(self.texts)
            self.texts.append(texts)
        check_count(self.texts)
        return list(map(self._of_values.__getitem__, places))

    def _comparable(self, column: str, values: list[Any]) -> list[Any]:
        """Note the type of ``values``. Return what is equal for those that share a folder."""
        classes = set(map(type, values)) - {type(None)}
        if not classes <= KINDS.keys():
            values = [_plain(column, value) for value in values]
            classes = set(map(type, values)) - {type(None)}
        for kind in classes or [None]:
            note_type(self.kinds, column, kind and next(k for k in KINDS if issubclass(kind, k)))
        return values if classes <= _SPELLED_ALIKE else list(map(_text, values))

    def _number_columns(self, pairs: Columns) -> Array:
        """Number the rows with the kernels for keys. Python sees one row of each new folder."""
        from daskmr.columnar.columns import Tuples, type_of, variants
        from daskmr.columnar.comparing.keys import KeyNumbers, grown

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
            return np.asarray(known.take(keys))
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
