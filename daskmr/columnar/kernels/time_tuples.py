"""A column of ``time.struct_time``, and the functions of ``time`` and ``calendar`` on it."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, require
from daskmr.columnar.columns import Moments
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.moments import SECOND
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels import time_parsing, times
from daskmr.core.classes import lazy_dataclass

_OF_CLOCK = {"tm_hour": "hour", "tm_min": "minute", "tm_sec": "second"}
_YEAR_1000 = Moments.of([datetime(1000, 1, 1)]).micros[0]


@lazy_dataclass(frozen=True, eq=False)
class TimeTuples:
    """Kernels read a row's fields from ``clocks``. Python gets ``make`` of its ``source``."""

    #: Whole seconds, with no time zone.
    clocks: Moments
    make: Callable[[Any], time.struct_time]
    source: Any
    kind = time.struct_time

    def __len__(self) -> int:
        return len(self.clocks)

    def take(self, rows: Array) -> TimeTuples:
        """Return the given rows."""
        return TimeTuples(self.clocks.take(rows), self.make, self.source.take(rows))

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return list(map(self.make, self.source.tolist()))

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.ones(len(self), bool)


def timetuple(column: Any, make: Callable[[Any], Any] | None = None) -> TimeTuples:
    """Return ``row.timetuple()``, or what ``make`` gives, which may differ in its zone."""
    source = times.moments(column)
    clocks = Moments(source.micros // SECOND * SECOND)
    return TimeTuples(clocks, make or methodcaller("timetuple"), source)


def strptime(text: Text, layout: str) -> TimeTuples:
    """Return ``time.strptime(row, layout)``."""
    require("%a" not in layout.lower(), "a day of the week that may not be the date's")
    try:
        return timetuple(time_parsing.strptime(text, layout), _as_parsed)
    except BadRows as error:
        rest = None if error.rest is None else timetuple(error.rest, _as_parsed)
        raise BadRows(str(error), error.rows, rest) from None


def _as_parsed(moment: datetime) -> time.struct_time:
    if (offset := moment.utcoffset()) is None:
        return moment.timetuple()
    return time.struct_time((*moment.timetuple(), None, int(offset.total_seconds())))


def of_stamps(stamps: Array, is_local: bool) -> TimeTuples:
    """Return ``time.localtime(row)`` or ``time.gmtime(row)``."""
    clocks = times.fromtimestamp(np.floor(stamps), None if is_local else UTC)
    return TimeTuples(Moments(clocks.micros), time.localtime if is_local else time.gmtime, stamps)


def timegm(column: TimeTuples) -> Array:
    """Return ``calendar.timegm(row)``."""
    return column.clocks.micros // SECOND


def mktime(column: TimeTuples) -> Any:
    """Return ``time.mktime(row)``."""
    # The tuples of ``gmtime`` deny that it is summer time, whatever their dates.
    require(column.make is not time.gmtime, "a time from gmtime")
    return times.total_seconds(column.clocks)


def strftime(layout: str, column: TimeTuples) -> Text:
    """Return ``time.strftime(layout, row)``."""
    require("%f" not in layout and column.clocks.micros.min() >= _YEAR_1000, "an unusual format")
    return times.strftime(column.clocks, layout)


def field(column: TimeTuples, name: str) -> Any:
    """Return ``row.tm_hour`` or the like."""
    if name in _OF_CLOCK:
        return times.part(column.clocks, _OF_CLOCK[name])
    return times.by_day(column.clocks, partial(_of_day, name))


def _of_day(name: str, day: date) -> Any:
    return getattr(day.timetuple(), name)
