"""``agg.quantiles``: quantiles within 1% of their values, from a histogram.

As in DDSketch, the width of a bin grows with the size of its numbers. Here a number's bin is that
number rounded to seven significant bits, so there are 64 bins for each doubling, and ints up to 128
have one each. DDSketch itself takes logarithms, which NumPy and Python may round differently.

Counts add up exactly, so the answer is the same however the values were split. Wherever zero is
added below, that makes 0.0 of -0.0, so that it cannot matter which of them came first.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, islice
from numbers import Real
from typing import Any

from daskmr.agg import Aggregator
from daskmr.errors import PlanError, shorten

#: How many of a float's 53 bits are rounded off.
DROPPED_BITS = 46
_SPLITTER = 2.0**DROPPED_BITS + 1
#: ``rounded`` would overflow on numbers that are much larger than this.
HUGE = 1e290
_CHUNK = 2**15

#: The least value, the greatest, the bins in ascending order, and how many values each has.
Histogram = tuple[float, float, list[float], list[int]]


def rounded(number: Any) -> Any:
    """Round a float, or an array of them, to its bin. This is Veltkamp's splitting."""
    scaled = number * _SPLITTER
    return scaled - (scaled - number) + 0.0


def _bin_of(number: float) -> float:
    if abs(number) < HUGE:
        return float(rounded(number))
    return number if math.isinf(number) else float(rounded(number / 2**64)) * 2**64


def _as_floats(values: list[Any]) -> list[float]:
    try:
        # Unlike `float`, an array takes no text.
        return array("d", values).tolist()
    except TypeError as error:
        raise TypeError(f"a quantile's value {error}; convert it first, as with float()") from None


def _histograms(values: Iterable[Any]) -> Iterator[Histogram]:
    rest = iter(values)
    while numbers := _as_floats(list(islice(rest, _CHUNK))):
        low, high = min(numbers) + 0.0, max(numbers) + 0.0
        if any(map(math.isnan, numbers)):
            yield math.nan, math.nan, [], []
        else:
            counts = Counter(map(rounded if low > -HUGE and high < HUGE else _bin_of, numbers))
            bins = sorted(counts)
            yield low, high, bins, list(map(counts.__getitem__, bins))


def _merged(histograms: Iterable[Histogram]) -> Histogram:
    rest = iter(histograms)
    low, high, bins, sizes = next(rest)
    counts: dict[float, int] | None = None
    for own_low, own_high, own_bins, own_sizes in rest:
        if not bins or not own_bins:
            bins = []
            continue
        low, high, counts = min(low, own_low), max(high, own_high), counts or dict(zip(bins, sizes))
        for one, size in zip(own_bins, own_sizes):
            counts[one] = counts.get(one, 0) + size
    if not bins:
        return math.nan, math.nan, [], []
    if counts:
        bins = sorted(counts)
        sizes = list(map(counts.__getitem__, bins))
    return low, high, bins, sizes


class Quantiles(Aggregator):
    """A tuple of quantiles. Its accumulator is a ``Histogram``, with no bins after a NaN."""

    def __init__(self, shares: Iterable[float]) -> None:
        self.name = f"quantiles({', '.join(map(str, shares))})"
        #: As fractions, since 7% of 100 values is more than 7 in floats.
        self.shares = [Fraction(float(share)).limit_denominator(10**9) for share in shares]

    def ranks(self, n: Any) -> list[Any]:
        """Return how many of ``n`` values, an int or an array, must be at most each quantile."""
        return [-(-n * share.numerator // share.denominator) for share in self.shares]

    def summarise(self, values: Collection[Any]) -> Histogram:
        return _merged(_histograms(values))

    def conclude(self, accumulators: Collection[Histogram]) -> tuple[float, ...]:
        low, high, bins, sizes = _merged(accumulators)
        if not bins:
            return (math.nan,) * len(self.shares)
        totals = list(accumulate(sizes))

        def at(rank: int) -> float:
            if 1 < rank < totals[-1]:
                return min(max(bins[bisect_left(totals, rank)], low), high)
            return low if rank <= 1 else high

        return tuple(map(at, self.ranks(totals[-1])))

    def merge_all(self, accumulators: Collection[Histogram]) -> Histogram:
        return _merged(accumulators)

    def of_nothing(self) -> tuple[None, ...]:
        return (None,) * len(self.shares)


def quantiles(*shares: float) -> Quantiles:
    """Return the aggregate that gives a tuple of floats: each key's quantile for each share.

    The quantile for 0.99 is the least value that 99% of the values do not exceed. Each is within 1%
    of that value, and the least and the greatest are exact. If a value is NaN, so are all.

    >>> from daskmr import Job, agg, from_pairs
    >>> Job().fold(agg.quantiles(0.5, 1)).run(from_pairs(("a", n) for n in range(1, 100))).to_dict()
    {'a': (50.0, 99.0)}
    """
    if not shares or not all(isinstance(share, Real) and 0 <= share <= 1 for share in shares):
        given = ", ".join(map(shorten, shares)) or "none"
        raise PlanError(f"agg.quantiles takes shares from 0 to 1, as in (0.5, 0.99); got {given}")
    return Quantiles(shares)
