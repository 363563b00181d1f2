"""``agg.approx_distinct`` and ``agg.quantiles`` on all the groups of a batch at once.

Each function gives just what the aggregate's own method gives, or raises ``Unsupported``.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from daskmr.agg import Aggregator, fingerprints
from daskmr.agg.histograms import DROPPED_BITS, HUGE, Quantiles, rounded
from daskmr.agg.hyperloglog import WORDS, ApproxDistinct, registers_of
from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Mixed, Nullable, Tuples, variants
from daskmr.columnar.columns.arrays import changes
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.ranking import as_numbers
from daskmr.columnar.kernels.containers.sequences import fields_of, flattened
from daskmr.columnar.kernels.containers.sets import members_of
from daskmr.columnar.kernels.containers.summaries import either
from daskmr.core.equality import BadKey

#: A bin's code has the bits of a float that are not rounded off, as an int from 0.
_CODE_BITS = 64 - DROPPED_BITS
_CODE_OF_ZERO = 2 ** (_CODE_BITS - 1)


def summarised(fold: Aggregator, groups: Lists) -> Column:
    """Return ``fold.summarise(values)``."""
    if isinstance(fold, Quantiles):
        numbers = as_numbers(groups.items).astype(np.float64) + 0.0
        return _histograms(groups, numbers, numbers, Lists(numbers, groups.starts, groups.ends))
    assert isinstance(fold, ApproxDistinct)
    lists = Lists(_fingerprints(groups.items), groups.starts, groups.ends)

    def one_by_one(rows: Array) -> Lists:
        sketches = [_sketch(lists.items[lists.starts[row] : lists.ends[row]]) for row in rows]  # type: ignore[index]
        return Lists.of_lengths(np.concatenate(sketches), np.array(list(map(len, sketches))))

    return either(lists.lengths() < WORDS, lambda rows: members_of(lists.take(rows)), one_by_one)


def concluded(fold: Aggregator, groups: Lists) -> Column:
    """Return ``fold.conclude(accumulators)``."""
    if isinstance(fold, Quantiles):
        lows, highs, bins, sizes = fields_of(groups)
        parts = lows.items, highs.items, flattened(bins), flattened(sizes).items
        return _quantiles(fold, _histograms(groups, *parts))
    lists = flattened(groups)

    def one_by_one(rows: Array) -> Array:
        return np.array([fold.conclude(groups.cut(row, row + 1).tolist()[0]) for row in rows])

    is_small = lists.lengths() < WORDS
    return either(is_small, lambda rows: members_of(lists.take(rows)).lengths(), one_by_one)


def _fingerprints(values: Column) -> Array:
    if isinstance(values, np.ndarray):
        if values.dtype != np.float64:
            return values.astype(np.int64, copy=False)
        require(not np.isnan(values).any(), "a NaN")
        limit = float(fingerprints.INT_LIMIT)
        is_int = (values == np.floor(values)) & (values >= -limit) & (values < limit)
        ints = np.where(is_int, values, 0).astype(np.int64)
        return np.where(is_int, ints, values.view(np.int64))
    if isinstance(values, Mixed | Nullable):
        found = np.empty(len(values), np.int64)
        for rows, one in variants(values):
            found[rows] = _fingerprints(one)
        return found
    if isinstance(values, Tuples) and values.kind is tuple:
        parts = np.stack(list(map(_fingerprints, values.fields)), axis=1).astype("<i8")
        packed = parts.view(f"V{8 * len(values.fields)}").ravel().tolist()
        return np.array(fingerprints.digests(packed, fingerprints.TUPLE), np.int64)
    # Splitting finds too many lines if some string has an LF of its own.
    if isinstance(values, Text) and len(lines := values.as_lines().split(b"\n")) == len(values) + 1:
        return np.array(fingerprints.digests(lines[:-1], fingerprints.TEXT), np.int64)
    try:
        return np.array(fingerprints.fingerprints(values.tolist()), np.int64)
    except BadKey as error:
        raise Unsupported("values that have no fingerprint") from error


def _sketch(numbers: Array) -> Any:
    """Return the accumulator for the fingerprints of one large group."""
    registers = registers_of(numbers)
    # Each register in use stands for a fingerprint at least, which often saves the sort.
    if np.count_nonzero(registers) < WORDS:
        numbers = np.sort(numbers)
        if len(unique := numbers[changes(numbers)]) < WORDS:
            return unique
    return registers.view("<i8")


def _histograms(groups: Lists, lows: Any, highs: Any, numbers: Lists, sizes: Any = None) -> Tuples:
    """Return the histogram of each row of ``numbers``, each of which counts ``sizes`` times.

    ``lows`` and ``highs`` have the extremes of each item of ``groups``.
    """
    items: Any = numbers.items
    require(bool(numbers.lengths().all()) and not np.isnan(lows).any(), "a NaN")
    magnitudes = np.abs(items)
    is_usual = (magnitudes < HUGE) & ((magnitudes >= sys.float_info.min) | (items == 0))
    require(bool(is_usual.all()), "a number that is tiny or huge")
    # With the bits of negative floats inverted, their order is that of the ints that they spell.
    bits = (rounded(items) if sizes is None else items).view(np.int64) >> DROPPED_BITS
    codes = np.where(bits < 0, ~bits, bits + _CODE_OF_ZERO)
    codes |= numbers.owners() << _CODE_BITS
    if sizes is None:
        codes.sort()
    else:
        order = codes.argsort(kind="stable")
        codes, sizes = codes.take(order), sizes.take(order)
    firsts = np.flatnonzero(changes(codes))
    counts = np.diff(firsts, append=len(codes)) if sizes is None else np.add.reduceat(sizes, firsts)
    owners, codes = np.divmod(codes.take(firsts), 2**_CODE_BITS)
    bits = np.where(codes < _CODE_OF_ZERO, ~codes, codes - _CODE_OF_ZERO)
    bins = (bits << DROPPED_BITS).view(np.float64)
    lengths = np.bincount(owners)
    extremes = np.minimum.reduceat(lows, groups.starts), np.maximum.reduceat(highs, groups.starts)
    return Tuples((*extremes, Lists.of_lengths(bins, lengths), Lists.of_lengths(counts, lengths)))


def _quantiles(fold: Quantiles, histograms: Tuples) -> Tuples:
    fields: Any = histograms.fields
    low, high, bins, sizes = fields
    totals = np.append(0, sizes.items.cumsum())
    before = totals.take(sizes.starts)
    n = totals.take(sizes.ends) - before
    require(n.max() < 2**32, "very many values")

    def at(ranks: Array) -> Any:
        found = bins.items.take(totals.searchsorted(before + ranks.clip(min=1)) - 1).clip(low, high)
        return np.where(ranks <= 1, low, np.where(ranks < n, found, high))

    return Tuples(tuple(map(at, fold.ranks(n))))
