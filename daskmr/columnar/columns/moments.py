"""Columns of dates, datetimes and timedeltas, as counts of microseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cached_property
from itertools import repeat
from operator import attrgetter, floordiv, sub
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns.arrays import distinct
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.shapes import Coded, Column, Composite
from daskmr.core.classes import lazy_dataclass

SECOND = 10**6
DAY = 86400 * SECOND
EPOCH = datetime(1970, 1, 1)
TICK = timedelta(microseconds=1)
#: The first and the last datetime.
FIRST, LAST = ((one - EPOCH) // TICK for one in (datetime.min, datetime.max))
#: Timedeltas are shorter than this, so that adding one to a time cannot overflow.
LONGEST = 10**7 * DAY


def offset_of(zone: object) -> int:
    """Return the microseconds from UTC of a ``timezone`` that has no name."""
    if type(zone) is not timezone or repr(zone) != repr(timezone(offset := zone.utcoffset(None))):
        raise Unsupported("a time zone that is more than an offset")
    return offset // TICK


def _ticks(deltas: Any) -> Array:
    try:
        return np.fromiter(map(floordiv, deltas, repeat(TICK)), np.int64)
    except OverflowError:
        raise Unsupported("a time that is out of range") from None


@lazy_dataclass(frozen=True, eq=False)
class Moments(Composite):
    """Rows of one ``kind``. Timedeltas are their ``micros``.

    Dates and datetimes are the microseconds from the start of 1970 to what their clocks show.
    """

    micros: Array
    kind: type = datetime
    #: If datetimes have time zones, each a ``timezone`` with no name, the microseconds from UTC.
    offsets: Array | None = None

    @classmethod
    def of(cls, values: Sequence[Any]) -> Moments:
        """Convert some values of one type. Datetimes must all have a time zone, or all lack one."""
        kind = type(values[0])
        require(len(set(map(type, values))) == 1, "values of several types")
        if kind is date:
            days = np.fromiter(map(date.toordinal, values), np.int64) - EPOCH.toordinal()
            return cls(days * DAY, date)
        if kind is timedelta:
            micros = _ticks(values)
            require(
                micros.min() > -LONGEST and micros.max() < LONGEST, "a time that is out of range"
            )
            return cls(micros, timedelta)
        require(kind is datetime and not any(map(attrgetter("fold"), values)), "an unusual time")
        zones = list(map(attrgetter("tzinfo"), values))
        if set(map(type, zones)) == {type(None)}:
            return cls(_ticks(map(sub, values, repeat(EPOCH))))
        # Zones that are equal may still differ in their names.
        by_id = {key: offset_of(zone) for key, zone in dict(zip(map(id, zones), zones)).items()}
        offsets = np.fromiter(map(by_id.__getitem__, map(id, zones)), np.int64)
        instants = _ticks(map(sub, values, repeat(EPOCH.replace(tzinfo=UTC))))
        return cls(instants + offsets, datetime, offsets)

    def __len__(self) -> int:
        return len(self.micros)

    def take(self, rows: Array) -> Moments:
        return self.made_of([array.take(rows) for array in self.children()])

    def tolist(self) -> Any:
        if self.kind is date:
            return (self.micros // DAY).astype("M8[D]").tolist()
        if self.offsets is None:
            return self.micros.astype("M8[us]" if self.kind is datetime else "m8[us]").tolist()
        deltas = self.micros.astype("m8[us]").tolist()
        return list(map(datetime.__add__, self.epochs().tolist(), deltas))

    def children(self) -> tuple[Array, ...]:
        return (self.micros,) if self.offsets is None else (self.micros, self.offsets)

    def made_of(self, children: Sequence[Array]) -> Moments:
        """Return a column like this one, with other arrays."""
        return Moments(children[0], self.kind, *children[1:])

    def rebuilt(self, change: Callable[[Any], Any]) -> Column:
        if self.kind is date:  # Dates repeat, so streams hold them as codes.
            return self.days.rebuilt(change)
        return self.made_of(list(map(change, self.children())))

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.logical_or(self.micros, self.kind is not timedelta)

    def instants(self) -> Array:
        """Return numbers that compare and subtract as the rows do."""
        return self.micros if self.offsets is None else self.micros - self.offsets

    def epochs(self) -> Coded:
        """Return the start of 1970 in each row's time zone."""
        assert self.offsets is not None
        offsets, codes = distinct(self.offsets)
        zones = (timezone(offset * TICK) for offset in offsets.tolist())
        return Coded(codes, [EPOCH.replace(tzinfo=zone) for zone in zones])

    @cached_property
    def days(self) -> Coded:
        """The date of each row."""
        days, codes = distinct(self.micros // DAY)
        return Coded(codes, days.astype("M8[D]").tolist())

    def coded(self) -> Coded:
        """Return the rows as objects. Of those that are equal, the first stands for all."""
        if self.kind is date:
            return self.days
        _, rows, codes = np.unique(self.instants(), return_index=True, return_inverse=True)
        return Coded(codes, self.take(rows).tolist())
