"""The methods and the arithmetic of dates, datetimes and timedeltas.

Times are mostly distinct, but their days are few. So whatever depends on the day alone, such as the
month or its name, is made by Python once for each day.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from operator import methodcaller, mul, sub
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, only_if, require, require_rows
from daskmr.columnar.columns import Coded, Moments, from_values, type_of
from daskmr.columnar.columns.arrays import distinct
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.moments import DAY, FIRST, LAST, LONGEST, SECOND, TICK, offset_of
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.formatting import Fragment, digits, glued
from daskmr.columnar.kernels.numbers import arithmetic

#: The parts of a clock and of a timedelta: the microseconds in each, and how many make the next.
_PARTS = {
    "hour": (3600 * SECOND, 24),
    "minute": (60 * SECOND, 60),
    "second": (SECOND, 60),
    "microsecond": (1, SECOND),
    "seconds": (SECOND, 86400),
    "microseconds": (1, SECOND),
}
_CLOCK_DIRECTIVES = {"%H": "hour", "%M": "minute", "%S": "second", "%f": "microsecond"}
#: A piece of a format that depends only on the day, or else a directive, or else a character.
_FORMAT_PIECES = re.compile(r"((?:[ -$&-~]|%[YymdbBaAjUWwuGV%F])+)|(%?.)", re.DOTALL)


def moments(operand: Any) -> Moments:
    """Return any column of times as ``Moments``. A constant gives one row."""
    if isinstance(operand, Coded):
        return Moments.of(operand.objects).take(operand.codes)
    return operand if isinstance(operand, Moments) else Moments.of([operand])


def by_day(times: Moments, function: Callable[[date], Any]) -> Any:
    """Return ``function(row.date())``."""
    days = moments(times).days
    answers = from_values(list(map(function, days.objects)))
    return answers.decoded(days.codes) if isinstance(answers, Text) else answers.take(days.codes)


def isocalendar(times: Moments) -> Coded:
    """Return ``row.isocalendar()``."""
    days = moments(times).days
    return Coded(days.codes, list(map(date.isocalendar, days.objects)))


def part(times: Moments, name: str) -> Any:
    """Return ``row.hour`` or another part of the clock, or a part of a timedelta."""
    if name == "days":
        return times.micros // DAY
    unit, limit = _PARTS[name]
    # NumPy divides by a constant several times as fast as it finds a remainder.
    units = times.micros // unit
    return units - units // limit * limit


def date_of(times: Moments) -> Moments:
    """Return ``row.date()``."""
    return Moments(times.micros // DAY * DAY, date)


def replaced(times: Moments, **parts: Any) -> Moments:
    """Return ``row.replace(**parts)``."""
    times = moments(times)
    micros, offsets = times.micros, times.offsets
    if of_day := {name: parts.pop(name) for name in ("year", "month", "day") if name in parts}:
        try:
            shifts = [(day.replace(**of_day) - day).days for day in times.days.objects]
        except (ValueError, OverflowError):
            raise Unsupported("a time that is out of range") from None
        micros = micros + np.array(shifts).take(times.days.codes) * DAY
    for name, value in parts.items():
        if name == "tzinfo":
            offsets = None if value is None else np.full(len(times), offset_of(value))
        else:
            require(np.all((value >= 0) & (value < _PARTS[name][1])), "a time that is out of range")
            micros = micros + (value - part(times, name)) * _PARTS[name][0]
    return Moments(micros, times.kind, offsets)


def astimezone(times: Moments, zone: timezone) -> Moments:
    """Return ``row.astimezone(zone)``."""
    require(times.offsets is not None, "a time in the local zone")
    utc, offset = times.instants(), offset_of(zone)
    require_rows((utc > FIRST + DAY) & (utc < LAST - DAY), "a time that is out of range")
    return Moments(utc + offset, datetime, np.full(len(times), offset))


def strftime(times: Moments, layout: str) -> Text:
    """Return ``row.strftime(layout)``."""
    times, fragments = moments(times), list[Fragment]()
    for of_day, other in _FORMAT_PIECES.findall(layout):
        if "%" in of_day:
            fragments.append(by_day(times, methodcaller("strftime", of_day)))
        elif of_day:
            fragments.append(of_day)
        else:
            require(other in _CLOCK_DIRECTIVES, "an unusual format")
            fragments.append(
                digits(part(times, _CLOCK_DIRECTIVES[other]), 6 if other == "%f" else 2)
            )
    if len(fragments) == 1 and isinstance(fragments[0], Text):
        return fragments[0]
    return glued(fragments, len(times))


def isoformat(times: Moments, sep: str = "T", timespec: str = "auto") -> Text:
    """Return ``row.isoformat(sep, timespec)``."""
    day: Text = by_day(times, date.isoformat)
    if times.kind is date:
        return day
    require(len(sep) == 1, "an unusual format")
    clock = {"hours": "%H", "minutes": "%H:%M"}.get(timespec, "%H:%M:%S")
    fragments: list[Fragment] = [day, sep, strftime(times, clock)]
    if timespec == "auto" and (has_fraction := part(times, "microsecond") != 0).any():
        fragments.append(strftime(times, ".%f").characters(0, 7 * has_fraction))
    if times.offsets is not None:
        epochs = times.epochs()
        fragments.append(
            Text.of([one.isoformat()[19:] for one in epochs.objects]).take(epochs.codes)
        )
    return glued(fragments)


def total_seconds(times: Moments) -> Any:
    """Return ``row.total_seconds()``, or ``row.timestamp()``."""
    if times.kind is datetime and times.offsets is None:
        seconds = times.micros // SECOND
        return np.add(seconds - _local_offsets(seconds), part(times, "microsecond") / 1e6)
    micros = times.instants()
    require_rows(np.abs(micros) <= 2**53, "an int too large to be a float")
    return micros / SECOND


def comparable(left: Any, right: Any) -> tuple[Array, Array]:
    """Return numbers that compare and subtract as the rows do."""
    left, right = moments(left), moments(right)
    require(left.kind is right.kind, "an operand of another type")
    require((left.offsets is None) == (right.offsets is None), "times with and without a zone")
    return left.instants(), right.instants()


def difference(left: Any, right: Any) -> Any:
    """Return ``left - right``, for operands of one type."""
    micros = np.subtract(*comparable(left, right))
    require(np.abs(micros).max() < LONGEST, "a time that is out of range")
    return Moments(micros, timedelta)


def quotient(divide: Callable[[Array, Array], Array], left: Any, right: Any) -> Array:
    """Return ``left / right`` or ``left // right``, for timedeltas."""
    return arithmetic(divide, *np.broadcast_arrays(*comparable(left, right)))


def scaled(left: Any, right: Any) -> Moments:
    """Return ``left * right``, for timedeltas and ints in either order."""
    delta, factors = (right, left) if isinstance(left, np.ndarray) else (left, right)
    micros = arithmetic(mul, *np.broadcast_arrays(moments(delta).micros, factors))
    require(np.abs(micros).max() < LONGEST, "a time that is out of range")
    return Moments(micros, timedelta)


def turns(is_closed: bool, start: Any, end: Any, step: Any) -> Array:
    """Return how many steps a time or an int takes to pass ``end``, or to reach an open one."""
    kinds = tuple(map(type_of, (start, end, step)))
    if kinds in ((date, date, timedelta), (datetime, datetime, timedelta)):
        (start, end), step = comparable(start, end), moments(step).micros
        require(kinds[0] is datetime or not (step % DAY).any(), "a step that is not whole days")
    else:
        require(kinds == (int, int, int), "a loop that counts neither ints nor times")
    require_rows(step > 0, "a loop that does not count up")
    return np.maximum((arithmetic(sub, end, start) - (not is_closed)) // step + 1, 0)  # type: ignore[no-any-return]


def shifted(times: Any, delta: Any, sign: int) -> Any:
    """Return ``times + delta``, or with a negative ``sign``, ``times - delta``."""
    times, step = moments(times), moments(delta).micros
    if len(times) < len(step):
        times = times.take(np.zeros(len(step), np.intp))
    moved = times.micros + sign * (step // DAY * DAY if times.kind is date else step)
    in_range = (moved >= FIRST) & (moved <= LAST)
    return only_if(in_range, "a time that is out of range", replace(times, micros=moved))


def _local_offsets(seconds: Array) -> Array:
    """Return the local zone's seconds from UTC. Rows within days of a change are left to Python."""
    require_rows((seconds > 4 * 86400) & (seconds < 2**34), "a time that some systems refuse")
    days, codes = distinct(seconds // 86400)
    around = np.add.outer(days, np.arange(-2, 4))
    nearby, places = distinct(around.ravel())
    offsets = np.array([time.localtime(86400 * day).tm_gmtoff for day in nearby.tolist()], np.int64)
    offsets = offsets.take(places).reshape(around.shape)
    is_steady = offsets.min(axis=1) == offsets.max(axis=1)
    require_rows(is_steady.take(codes), "a time near a change of the clocks")
    return offsets[:, 0].take(codes)


def fromtimestamp(stamps: Array, tz: timezone | None = None) -> Moments:
    """Return ``datetime.fromtimestamp(row, tz)``."""
    require_rows((stamps >= 0) & (stamps < 2**34), "a time that some systems refuse")
    seconds = stamps.astype(np.int64)
    micros = seconds * SECOND
    if stamps.dtype == np.float64:
        micros += np.rint((stamps - seconds) * 1e6).astype(np.int64)
    if tz is None:
        return Moments(micros + _local_offsets(micros // SECOND) * SECOND)
    offset = offset_of(tz)
    return Moments(micros + offset, datetime, np.full(len(micros), offset))


def utcfromtimestamp(stamps: Array) -> Moments:
    """Return ``datetime.utcfromtimestamp(row)``."""
    try:
        datetime.utcfromtimestamp(0)
    except DeprecationWarning:
        raise Unsupported("a warning that is an error") from None
    return Moments(fromtimestamp(stamps, UTC).micros)


def deltas(days: Array | None = None, **amounts: Array) -> Moments:
    """Return ``timedelta(days, **amounts)``, for ints."""
    amounts |= {} if days is None else {"days": days}
    require(amounts, "a timedelta of nothing")
    micros: Any = 0
    for name, amount in amounts.items():
        unit = timedelta(**{name: 1}) // TICK
        most = LONGEST // len(amounts) // unit
        require(amount.min() > -most and amount.max() < most, "a time that is out of range")
        micros = micros + amount * unit
    return Moments(micros, timedelta)
