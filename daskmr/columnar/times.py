"""Columns of dates, datetimes and timedeltas, as counts of microseconds.

Times are mostly distinct, but their days are few. So whatever depends on the day alone, such as the
month or its name, is made by Python once for each day.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, timezone
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, only_if, require, require_rows
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Coded, Column, from_values, repeated
from daskmr.columnar.formatting import digits
from daskmr.columnar.text import Text

SECOND = 10**6
DAY = 86400 * SECOND
_EPOCH = datetime(1970, 1, 1)
_TICK = timedelta(microseconds=1)
_FIRST, _LAST = ((one - _EPOCH) // _TICK for one in (datetime.min, datetime.max))
#: Each part of the clock: its microseconds, and how many of it make the next part.
CLOCK = {
    "hour": (3600 * SECOND, 24),
    "minute": (60 * SECOND, 60),
    "second": (SECOND, 60),
    "microsecond": (1, SECOND),
}
_CLOCK_DIRECTIVES = {"%H": "hour", "%M": "minute", "%S": "second", "%f": "microsecond"}
#: A part of a format that depends only on the day, or else a directive, or else a character.
_FORMAT_PIECES = re.compile(r"((?:[ -$&-~]|%[YymdbBaAjUWwuGV%F])+)|(%?.)", re.DOTALL)


def _distinct(numbers: Array) -> tuple[list[int], Array]:
    """Return the distinct ``numbers``, and where each row is among them."""
    low = int(numbers.min())
    if int(numbers.max()) - low > 4 * len(numbers):
        distinct, codes = np.unique(numbers, return_inverse=True)
        return distinct.tolist(), codes
    is_used = np.bincount(numbers - low) > 0
    return (np.flatnonzero(is_used) + low).tolist(), (is_used.cumsum() - 1).take(numbers - low)


@dataclass(frozen=True, eq=False)
class Times:
    """Dates or datetimes, as the ``micros`` from the start of 1970 to what their clocks show."""

    micros: Array
    kind: type = datetime
    #: If the rows have time zones, each a ``timezone`` with no name, their microseconds from UTC.
    offsets: Array | None = None

    @classmethod
    def since_epoch(cls, ticks: Array, unit: int, kind: type) -> Any:
        """Return the times that are these numbers of ``unit`` microseconds into 1970."""
        in_range = (ticks >= _FIRST // unit) & (ticks <= _LAST // unit)
        require(in_range.all(), "a time that Python cannot hold")
        return cls(ticks * unit, kind)

    @classmethod
    def of(cls, moments: list[Any]) -> Times:
        """Convert some dates, or some datetimes that all have a plain time zone or all lack one."""
        kind = type(moments[0])
        require(kind in (date, datetime) and len(set(map(type, moments))) == 1, "unusual times")
        if kind is date:
            days = np.fromiter(map(date.toordinal, moments), np.int64) - _EPOCH.toordinal()
            return cls(days * DAY, date)
        require(not any(one.fold for one in moments), "a time that is repeated")
        offsets = [offset_of(one.tzinfo) for one in moments if one.tzinfo is not None]
        require(len(offsets) in (0, len(moments)), "times with and without a zone")
        naive = [one.replace(tzinfo=None) for one in moments] if offsets else moments
        micros = np.array([(one - _EPOCH) // _TICK for one in naive], np.int64)
        return cls(micros, datetime, np.array(offsets, np.int64) if offsets else None)

    def __len__(self) -> int:
        return len(self.micros)

    def take(self, rows: Array) -> Times:
        """Return the given rows."""
        offsets = None if self.offsets is None else self.offsets.take(rows)
        return Times(self.micros.take(rows), self.kind, offsets)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        if self.kind is date:
            return (self.micros // DAY).astype("M8[D]").tolist()  # type: ignore[no-any-return]
        if self.offsets is None or not len(self):
            return self.micros.astype("M8[us]").tolist()  # type: ignore[no-any-return]
        offsets, codes = _distinct(self.offsets)
        epochs = Coded(codes, [_EPOCH.replace(tzinfo=timezone(one * _TICK)) for one in offsets])
        return list(map(datetime.__add__, epochs.tolist(), self.micros.astype("m8[us]").tolist()))

    def plain(self) -> Column:
        """Return the rows as a column that a stream may hold."""
        if self.kind is date and len(self):
            return Coded(self._days[1], self._days[0])
        return Coded(np.arange(len(self)), self.tolist())

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.ones(len(self), bool)

    @cached_property
    def _days(self) -> tuple[list[date], Array]:
        days, codes = _distinct(self.micros // DAY)
        return np.array(days, "M8[D]").tolist(), codes

    def by_day(self, function: Callable[[date], Any]) -> Column:
        """Return ``function(row.date())``."""
        days, codes = self._days
        answers = from_values(list(map(function, days)))
        column = answers.take(codes)
        if isinstance(column, Text) and isinstance(answers, Text):
            column.coded = answers, codes
        return column

    def clock(self, part: str) -> Array:
        """Return ``row.hour``, or another part of the ``CLOCK``."""
        unit, limit = CLOCK[part]
        # NumPy divides by a constant several times as fast as it finds a remainder.
        units: Array = self.micros // unit
        return units - units // limit * limit

    def date(self) -> Times:
        """Return ``row.date()``."""
        return Times(self.micros // DAY * DAY, date)

    def replaced(self, **parts: Any) -> Times:
        """Return ``row.replace(**parts)``, for the time zone and for parts of the clock."""
        micros, offsets = self.micros, self.offsets
        for part, value in parts.items():
            if part == "tzinfo":
                offsets = None if value is None else np.full(len(self), offset_of(value))
            else:
                require(0 <= value < CLOCK[part][1], "a time that is out of range")
                micros = micros + (value - self.clock(part)) * CLOCK[part][0]
        return Times(micros, datetime, offsets)

    def in_zone(self, zone: timezone) -> Times:
        """Return ``row.astimezone(zone)``."""
        require(self.offsets is not None, "a time in the local zone")
        utc = Times(self.instants())
        require_rows((utc.micros > _FIRST + DAY) & (utc.micros < _LAST - DAY), "an extreme time")
        offset = offset_of(zone)
        return Times(utc.micros + offset, datetime, np.full(len(self), offset))

    def strftime(self, layout: str) -> Any:
        """Return ``row.strftime(layout)``."""
        pieces: list[Any] = []
        for of_day, other in _FORMAT_PIECES.findall(layout):
            if "%" in of_day:
                pieces.append(self.by_day(methodcaller("strftime", of_day)))
            elif of_day:
                pieces.append(repeated(of_day, len(self)))
            else:
                require(other in _CLOCK_DIRECTIVES, "an unusual format")
                part = self.clock(_CLOCK_DIRECTIVES[other])
                pieces.append(digits(part, 6 if other == "%f" else 2))
        require(pieces, "an unusual format")
        return Text.joined(pieces) if pieces[1:] else pieces[0]

    def isoformat(self, sep: str = "T") -> Any:
        """Return ``row.isoformat(sep)``."""
        day: Any = self.by_day(date.isoformat)
        if self.kind is date:
            return day
        require(len(sep) == 1, "an unusual format")
        pieces: list[Any] = [day, repeated(sep, len(self)), self.strftime("%H:%M:%S")]
        if (has_fraction := self.clock("microsecond") != 0).any():
            fraction = self.strftime(".%f")
            pieces.append(
                Text(fraction.buffer, fraction.starts, fraction.starts + 7 * has_fraction)
            )
        if self.offsets is not None:
            offsets, codes = _distinct(self.offsets)
            zones = (_EPOCH.replace(tzinfo=timezone(one * _TICK)) for one in offsets)
            pieces.append(Text.of([one.isoformat()[19:] for one in zones]).take(codes))
        return Text.joined(pieces)

    def instants(self) -> Array:
        """Return numbers that compare and subtract as the rows do."""
        return self.micros if self.offsets is None else self.micros - self.offsets

    def timestamp(self) -> Array:
        """Return ``row.timestamp()``."""
        if self.offsets is not None:
            return Durations(self.instants()).total_seconds()
        seconds = self.micros // SECOND
        return np.add(seconds - _local_offsets(seconds), self.clock("microsecond") / 1e6)

    def shifted(self, micros: Array | int, sign: int) -> Any:
        """Return ``row + sign * timedelta(microseconds=micros)``. A date ignores all but days."""
        moved = self.micros + sign * (micros // DAY * DAY if self.kind is date else micros)
        in_range = (moved >= _FIRST) & (moved <= _LAST)
        return only_if(in_range, "a time that is out of range", replace(self, micros=moved))


@dataclass(frozen=True, eq=False)
class Durations:
    """A column of timedeltas."""

    micros: Array
    kind = timedelta

    def __len__(self) -> int:
        return len(self.micros)

    def take(self, rows: Array) -> Durations:
        """Return the given rows."""
        return Durations(self.micros.take(rows))

    def tolist(self) -> list[timedelta]:
        """Return the rows as Python objects."""
        return self.micros.astype("m8[us]").tolist()  # type: ignore[no-any-return]

    def plain(self) -> Column:
        """Return the rows as a column that a stream may hold."""
        distinct, codes = np.unique(self.micros, return_inverse=True)
        return Coded(codes, Durations(distinct).tolist())

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.not_equal(self.micros, 0)

    def total_seconds(self) -> Array:
        """Return ``row.total_seconds()``."""
        require_rows(np.abs(self.micros) <= 2**53, "an int too large to be a float")
        return self.micros / SECOND


def offset_of(zone: object) -> int:
    """Return the microseconds from UTC of a ``timezone`` that has no name."""
    if type(zone) is not timezone or repr(zone) != repr(timezone(offset := zone.utcoffset(None))):
        raise Unsupported("a time zone that is more than an offset")
    return offset // _TICK


def converted(operand: Any) -> Any:
    """Return a constant, or any column of times or of timedeltas, as ``Times`` or ``Durations``."""
    if isinstance(operand, Times | Durations):
        return operand
    if isinstance(operand, Coded):
        return converted(operand.objects).take(operand.codes)
    objects: Any = [operand] if isinstance(operand, date | timedelta) else operand
    require(type(objects) is list, "an operand of another type")
    if all(type(one) is timedelta and abs(one.days) < 10**7 for one in objects):
        return Durations(np.array([one // _TICK for one in objects], np.int64))
    return Times.of(objects)


def comparable(left: Any, right: Any) -> tuple[Array, Array]:
    """Return numbers that compare and subtract as these times, or these timedeltas, do."""
    left, right = converted(left), converted(right)
    require(left.kind is right.kind, "an operand of another type")
    if left.kind is timedelta:
        return left.micros, right.micros
    require((left.offsets is None) == (right.offsets is None), "times with and without a zone")
    return left.instants(), right.instants()


def difference(left: Any, right: Any) -> Durations:
    """Return ``left - right``."""
    micros = np.subtract(*comparable(left, right))
    require(np.abs(micros).max() < 10**7 * DAY, "a time that is out of range")
    return Durations(micros)


def shifted(times: Any, delta: Any, sign: int) -> Any:
    """Return ``times + delta``, or with a negative ``sign``, ``times - delta``."""
    times, delta = converted(times), converted(delta)
    if len(times) < len(delta):
        times = times.take(np.zeros(len(delta), np.intp))
    return times.shifted(delta.micros, sign)


def _local_offsets(seconds: Array) -> Array:
    """Return the local zone's seconds from UTC. Rows within days of a change are left to Python."""
    require_rows((seconds > 4 * 86400) & (seconds < 2**34), "a time that some systems refuse")
    days, codes = _distinct(seconds // 86400)
    around = np.add.outer(days, np.arange(-2, 4))
    nearby, places = _distinct(around.ravel())
    offsets = np.array([time.localtime(86400 * day).tm_gmtoff for day in nearby])
    offsets = offsets.take(places).reshape(around.shape)
    is_steady = offsets.min(axis=1) == offsets.max(axis=1)
    require_rows(is_steady.take(codes), "a time near a change of the clocks")
    return offsets[:, 0].take(codes)


def from_timestamp(stamps: Array, tz: timezone | None = None) -> Times:
    """Return ``datetime.fromtimestamp(row, tz)``."""
    require_rows((stamps >= 0) & (stamps < 2**34), "a time that some systems refuse")
    seconds = stamps.astype(np.int64)
    micros = seconds * SECOND
    if stamps.dtype == np.float64:
        micros += np.rint((stamps - seconds) * 1e6).astype(np.int64)
    if tz is None:
        return Times(micros + _local_offsets(micros // SECOND) * SECOND)
    offset = offset_of(tz)
    return Times(micros + offset, datetime, np.full(len(micros), offset))
