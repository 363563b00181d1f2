"""Sorting groups of values as their JSON would sort, while spelling as little of it as possible."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskmr.columnar.columns import Column, Mixed, Tuples, merged, variants
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.ranking import Sorted, sort_order
from daskmr.columnar.kernels.formatting import glued
from daskmr.columnar.kernels.json_text import json_fragments

#: An int of at most so many digits fits in 64 bits together with their number and its sign.
_MOST_DIGITS = 17
_POWERS = 10 ** np.arange(_MOST_DIGITS + 1)


def json_order(values: Column, lengths: Array) -> Array:
    """Return the rows in order, within consecutive groups of these ``lengths``."""
    if isinstance(values, Tuples):
        return _by_items(values.fields, np.arange(len(values)), lengths)
    if isinstance(values, Mixed) and (rows := _by_first_item(values, lengths)) is not None:
        return rows
    return sort_order(_ranks(values, ""), within=lengths)


def _by_items(fields: Sequence[Column], rows: Array, runs: Array) -> Array:
    """Sort ``runs`` of ``rows`` in place. An item is looked at only if those before it tie."""
    places = np.arange(len(rows))
    for number, field in enumerate(fields, 1):
        places, runs = places.compress((runs > 1).repeat(runs)), runs.compress(runs > 1)
        if not len(places):
            break
        tied = rows.take(places)
        order = Sorted(_ranks(field.take(tied), "]" if number == len(fields) else ","), within=runs)
        rows[places], runs = tied.take(order.rows), _runs(order.is_first)
    return rows


def _by_first_item(values: Mixed, lengths: Array) -> Array | None:
    """Sort lists of several lengths if their first items tell those apart, as in a join."""
    shapes: list[tuple[Array, Any]] = variants(values)
    if not all(isinstance(one, Tuples) and len(one.fields) > 1 for _, one in shapes):
        return None
    tags, offsets = np.empty(len(values), np.uint8), np.empty(len(values), np.intp)
    for tag, (rows, _) in enumerate(shapes):
        tags[rows], offsets[rows] = tag, np.arange(len(rows))
    firsts = merged([(rows, one.fields[0]) for rows, one in shapes])
    order = Sorted(_ranks(firsts, ","), within=lengths)
    tags = tags.take(order.rows)
    if ((tags[1:] != tags[:-1]) & ~order.is_first[1:]).any():
        return None
    for tag, (rows, one) in enumerate(shapes):
        places = np.flatnonzero(tags == tag)
        own, runs = offsets.take(order.rows.take(places)), _runs(order.is_first.take(places))
        order.rows[places] = rows.take(_by_items(one.fields[1:], own, runs))
    return order.rows


def _runs(is_first: Array) -> Array:
    return np.diff(np.flatnonzero(is_first), append=len(is_first))


def _ranks(items: Column, ending: str) -> Column:
    """Return a column that sorts as the JSON of ``items`` does, when ``ending`` follows it."""
    if isinstance(items, np.ndarray) and items.dtype.kind != "f" and len(items):
        if items.dtype == bool:
            return items
        if max(int(items.max()), -int(items.min())) < 10**_MOST_DIGITS:
            return _int_ranks(items, ending > "9")
    parts = json_fragments(items)
    strings = parts[1] if isinstance(items, Text) and len(items) else None
    if isinstance(strings, Text) and strings.sizes.min() == strings.sizes.max():
        return strings  # Quotes decide nothing among strings of one length.
    return glued([*parts, ending], len(items))


def _int_ranks(numbers: Array, are_short_last: bool) -> Array:
    """Pad the digits of all ints to one length, and let their real length break the ties."""
    sizes = np.abs(numbers)
    least, most = len(str(sizes.min())), len(str(sizes.max()))
    if least < most:
        missing = sum((sizes < 10**digits).view(np.int8) for digits in range(least, most))
        scales = _POWERS.take(missing)
        # An ending that sorts after the digits acts as nines, and any other as zeros.
        padded = sizes * scales + (scales - 1 if are_short_last else 0)
        sizes = padded * 32 + (missing if are_short_last else _MOST_DIGITS - missing)
    # A minus sign sorts before every digit.
    return sizes - (numbers < 0) * (sizes.max() + 1)  # type: ignore[no-any-return]
