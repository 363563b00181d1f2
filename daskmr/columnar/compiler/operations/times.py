"""Dates, datetimes, timedeltas, and the tuples of the module ``time``."""

from __future__ import annotations

import operator
from datetime import date, datetime, timedelta, timezone
from functools import partial
from itertools import product
from time import struct_time
from types import NoneType

from daskmr.columnar.compiler.operations.registry import (
    INDEX,
    NEEDLE,
    STR,
    STRING,
    Operand,
    fixed,
    imported,
    kernel,
)

_DATE, _DATETIME, _DELTA = (Operand((kind,)) for kind in (date, datetime, timedelta))
#: This does not suit a method that differs between the two: ``date.isoformat(row)`` has no clock.
_DAY = Operand((date, datetime))
_STAMP, _ZONE = Operand((int, float)), fixed(timezone, NoneType)

# Making times

kernel("datetime.strptime", [STR, STRING], datetime, imported("time_parsing.strptime"))
for _kind in date, datetime:
    _kernel = partial(imported("time_parsing.fromisoformat"), kind=_kind)
    kernel(f"{_kind.__name__}.fromisoformat", [STR], _kind, _kernel)
_of_numbers = imported("time_parsing.of_numbers")
kernel("date", [INDEX] * 3, date, partial(_of_numbers, date))
for _count in range(3, 7):
    kernel("datetime", [INDEX] * _count, datetime, partial(_of_numbers, datetime), tzinfo=_ZONE)
kernel("datetime.fromtimestamp", [_STAMP], datetime, imported("times.fromtimestamp"), tz=_ZONE)
kernel("datetime.fromtimestamp", [_STAMP, _ZONE], datetime, imported("times.fromtimestamp"))
kernel("datetime.utcfromtimestamp", [_STAMP], datetime, imported("times.utcfromtimestamp"))
kernel("datetime.date", [_DATETIME], date, imported("times.date_of"))
kernel("datetime.astimezone", [_DATETIME, fixed(timezone)], datetime, imported("times.astimezone"))

_CLOCK = dict.fromkeys(["hour", "minute", "second", "microsecond"], INDEX)
_CALENDAR = dict.fromkeys(["year", "month", "day"], fixed(int))
_PARTS = _CALENDAR | _CLOCK
kernel(
    "datetime.replace", [_DATETIME], datetime, imported("times.replaced"), tzinfo=_ZONE, **_PARTS
)
kernel("date.replace", [_DATE], date, imported("times.replaced"), **_CALENDAR)

_UNITS = dict.fromkeys(["weeks", "hours", "minutes", "seconds", "milliseconds"], INDEX)
kernel("timedelta", [], timedelta, imported("times.deltas"), days=INDEX, **_UNITS)
kernel("timedelta", [INDEX], timedelta, imported("times.deltas"), **_UNITS)

# Their parts

for _name in "year", "month", "day":
    _kernel = partial(imported("times.by_day"), function=operator.attrgetter(_name))
    kernel(f"attribute.{_name}", [_DAY], int, _kernel)
for _name in "weekday", "isoweekday", "toordinal":
    kernel(
        f"date.{_name}", [_DAY], int, partial(imported("times.by_day"), function=vars(date)[_name])
    )
kernel("date.isocalendar", [_DAY], object, imported("times.isocalendar"))
for _name in *_CLOCK, "days", "seconds", "microseconds":
    _kernel = partial(imported("times.part"), name=_name)
    kernel(f"attribute.{_name}", [_DATETIME if _name in _CLOCK else _DELTA], int, _kernel)

kernel("datetime.timestamp", [_DATETIME], float, imported("times.total_seconds"))
kernel("timedelta.total_seconds", [_DELTA], float, imported("times.total_seconds"))
kernel("date.strftime format", [_DAY, NEEDLE], str, imported("times.strftime"))
kernel("date.isoformat", [_DATE], str, imported("times.isoformat"))
_TIMESPEC = fixed(str, where=("hours", "minutes", "seconds").__contains__)
kernel(
    "datetime.isoformat",
    [_DATETIME],
    str,
    imported("times.isoformat"),
    sep=STRING,
    timespec=_TIMESPEC,
)
kernel("str", [_DAY], str, partial(imported("times.isoformat"), sep=" "))

# The tuples of ``time``

_TUPLE = Operand((struct_time,))
kernel("time.strptime", [STR, STRING], object, imported("time_tuples.strptime"))
kernel("date.timetuple", [_DATE], object, imported("time_tuples.timetuple"))
kernel("datetime.timetuple", [_DATETIME], object, imported("time_tuples.timetuple"))
for _name in "gmtime", "localtime":
    _kernel = partial(imported("time_tuples.of_stamps"), is_local=_name == "localtime")
    kernel(f"time.{_name}", [_STAMP], object, _kernel)
kernel("calendar.timegm", [_TUPLE], int, imported("time_tuples.timegm"))
kernel("time.mktime", [_TUPLE], float, imported("time_tuples.mktime"))
kernel("time.strftime", [NEEDLE, _TUPLE], str, imported("time_tuples.strftime"))
for _name in "tm_year", "tm_mon", "tm_mday", "tm_hour", "tm_min", "tm_sec", "tm_wday", "tm_yday":
    kernel(f"attribute.{_name}", [_TUPLE], int, partial(imported("time_tuples.field"), name=_name))

# Arithmetic. Either operand may be a constant.


def _signatures(left: Operand, right: Operand) -> list[list[Operand]]:
    return [[fixed(*left.kinds), right], [left, fixed(*right.kinds)], [left, right]]


for _test, _operand in product(
    (operator.eq, operator.lt, operator.le, operator.gt, operator.ge), (_DAY, _DELTA)
):
    for _signature in _signatures(_operand, _operand):
        _kernel = partial(lambda test, a, b: test(*imported("times.comparable")(a, b)), _test)
        kernel(f"operator.{_test.__name__}", _signature, bool, _kernel)
for _signature in *_signatures(_DAY, _DAY), *_signatures(_DELTA, _DELTA):
    kernel("operator.sub", _signature, timedelta, imported("times.difference"))
for _divide, _signature in product(
    (operator.truediv, operator.floordiv), _signatures(_DELTA, _DELTA)
):
    _kernel = partial(imported("times.quotient"), _divide)
    kernel(f"operator.{_divide.__name__}", _signature, object, _kernel)
for _delta in fixed(timedelta), _DELTA:
    for _signature in [_delta, INDEX], [INDEX, _delta]:
        kernel("operator.mul", _signature, timedelta, imported("times.scaled"))
for _signature in _signatures(_DAY, _DELTA):
    kernel("operator.add", _signature, object, partial(imported("times.shifted"), sign=1))
    kernel("operator.sub", _signature, object, partial(imported("times.shifted"), sign=-1))
