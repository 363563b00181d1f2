"""``strptime`` and ``fromisoformat`` of a column.

Times in one column have few *layouts*: strings of one length with their digits, names and
punctuation in the same places. One row is matched against a pattern of ``time_formats``, which
gives its layout. All the rows of that layout are then read at once, a byte position at a time.
That is repeated with a row that is left. Python reads the rows that remain in the end.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime, timezone
from functools import cache
from typing import Any

import numpy as np

from daskmr.columnar import only_if, require
from daskmr.columnar.columns.buffer import PADDING, Array
from daskmr.columnar.columns.moments import DAY, SECOND, Moments, offset_of
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.time_formats import ISO_DATE, ISO_TIME, NAMES, pattern_of

_MAX_LAYOUTS = 32
_DEFAULTS = {"Y": 1900, "m": 1, "d": 1}


def strptime(text: Text, layout: str) -> Any:
    """Return ``datetime.strptime(row, layout)``."""
    pattern = pattern_of(layout)
    require(pattern, "an unusual format")
    assert pattern is not None
    return _parsed(text, pattern, datetime, lambda row: datetime.strptime(row, layout))


def fromisoformat(text: Text, kind: type[date]) -> Any:
    """Return ``kind.fromisoformat(row)``."""
    return _parsed(text, ISO_DATE if kind is date else ISO_TIME, kind, kind.fromisoformat)


def of_numbers(kind: type[date], *numbers: Array, tzinfo: timezone | None = None) -> Any:
    """Return ``kind(year, month, day, ...)``."""
    in_range, micros, _ = _assembled(dict(zip("YmdHMS", numbers)), len(numbers[0]))
    offsets = None if tzinfo is None else np.full(len(micros), offset_of(tzinfo))
    return only_if(in_range, "a time that is out of range", Moments(micros, kind, offsets))


def _parsed(text: Text, pattern: re.Pattern[str], kind: type, parse: Callable[[str], Any]) -> Any:
    micros, offsets = np.zeros((2, len(text)), np.int64)
    is_read, has_zone = np.zeros((2, len(text)), bool)
    untried = (text.sizes > 0) & (text.sizes <= PADDING)
    for _ in range(_MAX_LAYOUTS):
        row = untried.argmax()
        if not untried[row]:
            break
        example = pattern.fullmatch(text.buffer.data[text.starts[row] : text.ends[row]].decode())
        if example:
            rows = np.flatnonzero(untried & (text.sizes == text.sizes[row]))
            fits, fields = _fields(
                text.buffer.windows(text.starts.take(rows), example.end()), example
            )
            in_range, micros[rows], offsets[rows] = _assembled(fields, len(rows))
            is_read[rows], has_zone[rows], untried[rows] = fits & in_range, "z" in fields, ~fits
        untried[row] = False
    others = np.flatnonzero(~is_read)
    found: dict[bool, list[tuple[int, date]]] = {False: [], True: []}
    for number, string in zip(others.tolist(), text.take(others).tolist()):
        try:
            moment = parse(string)
        except Exception:
            continue
        found[getattr(moment, "tzinfo", None) is not None].append((number, moment))
    for is_aware, pairs in found.items():
        if pairs:
            numbers, moments = map(list, zip(*pairs))
            times = Moments.of(moments)
            micros[numbers], offsets[numbers] = times.micros, times.micros - times.instants()
            is_read[numbers], has_zone[numbers] = True, is_aware
    # A column has time zones or lacks them, as most of its rows do.
    is_aware = bool(2 * np.count_nonzero(has_zone & is_read) > np.count_nonzero(is_read))
    answer = Moments(micros, kind, offsets if is_aware else None)
    return only_if(is_read & (has_zone == is_aware), "text that is no such time", answer)


def _fields(data: Array, example: re.Match[str]) -> tuple[Array, dict[str, Any]]:
    """Say which strings in ``data`` have the layout of ``example``, and return their fields."""
    chars = np.ascontiguousarray(data.reshape(-1, example.end()).T)
    fits = np.ones(chars.shape[1], bool)
    literals = dict(enumerate(example.string.encode()))
    fields: dict[str, Any] = {}
    for name, spelled in example.groupdict().items():
        if spelled is None:
            continue
        fields[name] = number = np.zeros(len(fits), np.int32)
        if name == "z":
            continue
        start, end = example.span(name)
        if name in NAMES:
            for place, one in enumerate(NAMES[name], 1):
                if len(one) == end - start:
                    number += _are(chars[start:end], one) * np.int8(place)
            fits &= number != 0
        else:
            for digit in chars[start:end] - np.uint8(48):
                fits &= digit < 10
                number *= 10
                number += digit
            number *= 10 ** (6 - len(spelled)) if name == "f" else 1
        for place in range(start, end):
            del literals[place]
    for place, byte in literals.items():
        fits &= chars[place] == byte
    return fits, fields


def _are(chars: Array, name: str) -> Any:
    return (chars == np.frombuffer(name.encode(), np.uint8)[:, None]).all(axis=0)


@cache
def _month_starts() -> Array:
    """Return the days from 1970 to each month, numbered from the start of the year 0."""
    return (np.arange(12 * 10001) - 12 * 1970).astype("M8[M]").astype("M8[D]").view(np.int64)


def _assembled(fields: dict[str, Any], size: int) -> tuple[Array, Array, Any]:
    """Say which rows' fields are in range, and return their microseconds and their offsets."""
    in_range = np.ones(size, bool)

    def field(name: str, low: int, high: Any) -> Any:
        if name not in fields:
            return _DEFAULTS.get(name, 0)
        in_range[:] &= (fields[name] >= low) & (fields[name] <= high)
        return fields[name]

    year = field("Y", 1, 9999)
    if "y" in fields:
        year = fields["y"] + np.where(fields["y"] < 69, 2000, 1900)
    month = 12 * year + fields.get("b", fields.get("B", field("m", 1, 12))) - 1
    first, following = (_month_starts().take(month + n, mode="clip") for n in (0, 1))
    days = first + field("d", 1, following - first) - 1
    hour = field("H", 0, 23)
    if "I" in fields:
        hour = field("I", 1, 12) % 12 + 12 * (fields.get("p", 1) - 1)
    seconds = (hour * 60 + field("M", 0, 59)) * 60 + field("S", 0, 59)
    minutes = (field("zH", 0, 23) * 60 + field("zM", 0, 59)) * (3 - 2 * fields.get("sign", 1))
    micros = days * DAY + np.multiply(seconds, SECOND, dtype=np.int64) + fields.get("f", 0)
    return in_range, micros, np.multiply(minutes, 60 * SECOND, dtype=np.int64)
