"""Aggregates for ``Job.fold``: each is a combiner and a reducer in one value.

>>> from daskmr import Job, agg, from_pairs
>>> scores = from_pairs([("ann", 2), ("ann", 4)])
>>> Job().fold({"n": agg.count, "mean": agg.mean}).run(scores).to_dict()
{'ann': {'n': 2, 'mean': 3.0}}
"""

from __future__ import annotations

import builtins
import heapq
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain, compress, pairwise, repeat
from typing import TYPE_CHECKING, Any

from daskmr.agg.base import Aggregator as Aggregator
from daskmr.agg.base import Fold as Fold
from daskmr.agg.base import Primitive as Primitive
from daskmr.agg.sums import add_up, as_numbers, divided, finish_sum, sum_of, widened
from daskmr.core.equality import all_plain, groupable, originals
from daskmr.errors import PlanError, shorten

if TYPE_CHECKING:
    from daskmr.agg.fields import Field
    from daskmr.agg.histograms import quantiles as quantiles
    from daskmr.agg.hyperloglog import approx_distinct as approx_distinct

__all__ = [
    "Fold", "approx_distinct", "count", "distinct", "max", "mean", "min", "quantiles", "stdev",
    "sum", "top", "variance",
]  # fmt: skip

# The sketches load on first use, since every process imports this module.
_HOMES = {"approx_distinct": "hyperloglog", "quantiles": "histograms"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'daskmr.agg' has no attribute {name!r}")
        return getattr(import_module(f"daskmr.agg.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


class Sum(Aggregator):
    """The sum: of numbers, or of anything else with ``+`` except text and tuples.

    Its accumulator is an unfinished sum, for which a value itself will do.
    """

    name = primitive = "sum"

    def summarise(self, values: Collection[Any]) -> Any:
        return sum_of(values)

    def conclude(self, accumulators: Collection[Any]) -> Any:
        return finish_sum(sum_of(accumulators))

    merge_all = summarise  # type: ignore[assignment]


class Count(Aggregator):
    """The number of values. Its accumulator is a count."""

    name = primitive = "count"

    def summarise(self, values: Collection[Any]) -> int:
        return len(values)

    def conclude(self, accumulators: Collection[int]) -> int:
        return builtins.sum(accumulators)

    merge_all = conclude

    def of_nothing(self) -> int:
        return 0


def _unordered(value: Any, bound: Any) -> ValueError:
    return ValueError(f"{shorten(value)} and {shorten(bound)} are neither equal nor in any order")


class Extreme(Aggregator):
    """The first least or greatest value, or NaN if there is one. Its accumulator is a value."""

    def __init__(self, pick: Callable[[Iterable[Any]], Any]) -> None:
        self.pick = pick
        self.name = self.primitive = "max" if pick is builtins.max else "min"

    def summarise(self, values: Collection[Any]) -> Any:
        best = self.pick(values)
        within = operator.le if self.pick is builtins.max else operator.ge
        # With NaNs or sets, Python's answer depends on the order of the values, and so would move
        # with the splits. A class that has `<` alone cannot be checked for that.
        with suppress(TypeError):
            if not all(map(within, values, repeat(best))):
                for value in values:
                    if value != value:
                        return value
                raise _unordered(next(value for value in values if not within(value, best)), best)
        return best

    conclude = merge_all = summarise  # type: ignore[assignment]


class Mean(Aggregator):
    """The arithmetic mean. Its accumulator is ``(sum, count)``."""

    name = "mean"
    primitive = ("sum", "count")

    def summarise(self, values: Collection[Any]) -> tuple[Any, int]:
        return sum_of(values), len(values)

    def conclude(self, accumulators: Collection[tuple[Any, int]]) -> Any:
        total = add_up(one[0] for one in accumulators)
        return divided(total, builtins.sum(one[1] for one in accumulators))

    def merge_all(self, accumulators: Collection[tuple[Any, int]]) -> tuple[Any, int]:
        totals, counts = zip(*accumulators)
        return sum_of(totals), builtins.sum(counts)


def _centre(total: Any, n: int) -> Any:
    """Return the mean or, for ints, an int close to it, from which distances are exact."""
    return total // n if type(total) is int else divided(total, n)


class Variance(Aggregator):
    """The sample variance, or NaN for a single value.

    Its accumulator is ``(count, centre, sum of distances from it, sum of their squares)``. That
    is exact for ints, and stays accurate for floats that are large and close together.
    """

    name = "variance"

    def summarise(self, values: Collection[Any]) -> tuple[int, Any, Any, Any]:
        centre = _centre(sum_of(values), len(values))
        distances = squares = 0
        for value in as_numbers(values) or map(widened, values):
            distance = value - centre
            distances, squares = distances + distance, squares + distance * distance
        return len(values), centre, distances, squares

    def conclude(self, accumulators: Collection[tuple[int, Any, Any, Any]]) -> Any:
        n, _, distances, squares = self.merge_all(accumulators)
        return math.nan if n == 1 else divided(n * squares - distances * distances, n * (n - 1))

    def merge_all(
        self, accumulators: Collection[tuple[int, Any, Any, Any]]
    ) -> tuple[int, Any, Any, Any]:
        n = builtins.sum(one[0] for one in accumulators)
        common = _centre(builtins.sum(one[0] * one[1] for one in accumulators), n)
        distances = squares = 0
        for length, centre, own_distances, own_squares in accumulators:
            shift = centre - common
            distances = distances + own_distances + length * shift
            squares = squares + own_squares + (2 * own_distances + length * shift) * shift
        return n, common, distances, squares


class Stdev(Variance):
    """The sample standard deviation, or NaN for a single value."""

    name = "stdev"

    def conclude(self, accumulators: Collection[tuple[int, Any, Any, Any]]) -> Any:
        # Rounding can leave the variance of equal floats just below zero.
        variance = abs(super().conclude(accumulators))
        if hasattr(variance, "sqrt"):  # It is a Decimal.
            return variance.sqrt()
        return math.sqrt(variance) if type(variance) is float else variance**0.5


class Distinct(Aggregator):
    """The set of the values, which are the same when keys would be.

    The order of a loop over a set depends on the order in which it was filled. So the accumulator
    is a list of the values as they first appeared, which is the same however they were split.
    """

    name = "distinct"

    def summarise(self, values: Collection[Any]) -> list[Any]:
        return _once_each(values)

    def conclude(self, accumulators: Collection[list[Any]]) -> set[Any]:
        return self.set_of(chain.from_iterable(accumulators))

    def merge_all(self, accumulators: Collection[list[Any]]) -> list[Any]:
        return _once_each(chain.from_iterable(accumulators))

    def set_of(self, values: Iterable[Any]) -> set[Any]:
        """Return the answer for all the values of a key."""
        return set(_once_each(values))

    def of_nothing(self) -> set[Any]:
        return set()


def _once_each(values: Iterable[Any]) -> list[Any]:
    found = list(dict.fromkeys(values))
    return found if all_plain(found) else list(originals(dict.fromkeys(map(groupable, found))))


class Largest(Aggregator):
    """A list of the ``n`` largest values, largest first. Its accumulator is such a list."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.name = f"top({n})"

    def summarise(self, values: Collection[Any]) -> list[Any]:
        largest = heapq.nlargest(self.n, values)
        if not largest:
            return largest
        # A class with `<` alone cannot be checked.
        with suppress(TypeError):
            # Each value must be at most the last that is kept, or have its own place above that.
            at_most = map(operator.le, values, repeat(largest[-1]))
            above = list(compress(values, map(operator.not_, at_most)))
            for bound, lesser in pairwise([*sorted(above, reverse=True), largest[-1]]):
                if not lesser <= bound:
                    raise _unordered(lesser, bound)
        return largest

    def conclude(self, accumulators: Collection[list[Any]]) -> list[Any]:
        return self.summarise(list(chain.from_iterable(accumulators)))

    merge_all = conclude

    def of_nothing(self) -> list[Any]:
        return []


class Several(Aggregator):
    """A dict of the answers of several aggregates. Its accumulator is a tuple of theirs."""

    def __init__(self, named: Mapping[Any, Aggregator]) -> None:
        self.named = dict(named)
        self.name = ", ".join(map(str, named))
        known = tuple(one.primitive for one in self.named.values() if one.primitive)
        self.primitive = known if len(known) == len(self.named) else None

    def summarise(self, values: Collection[Any]) -> tuple[Any, ...]:
        return tuple([one.summarise(values) for one in self.named.values()])

    def conclude(self, accumulators: Collection[tuple[Any, ...]]) -> dict[Any, Any]:
        columns = zip(self.named.items(), zip(*accumulators))
        return {label: one.conclude(column) for (label, one), column in columns}

    def merge_all(self, accumulators: Collection[tuple[Any, ...]]) -> tuple[Any, ...]:
        columns = zip(self.named.values(), zip(*accumulators))
        return tuple([one.merge_all(column) for one, column in columns])

    def can_split(self) -> bool:
        return all(one.can_split() for one in self.named.values())

    def has_callbacks(self) -> bool:
        return any(one.has_callbacks() for one in self.named.values())

    def fields(self) -> list[Field]:
        return [field for one in self.named.values() for field in one.fields()]

    def __repr__(self) -> str:
        return repr(self.named)


def as_aggregator(aggregate: object) -> Aggregator:
    """Return what was passed to ``Job.fold`` as one aggregate."""
    if isinstance(aggregate, Aggregator):
        return aggregate
    if isinstance(aggregate, Mapping) and aggregate:
        return Several({label: as_aggregator(one) for label, one in aggregate.items()})
    raise PlanError(
        "fold takes an aggregate such as agg.sum or agg.top(3), a dict of them, or a Fold; "
        f"got {shorten(aggregate)}. For a function of a key and its values, use reduce"
    )


def top(n: int) -> Aggregator:
    """Return the aggregate that lists each key's ``n`` largest values, largest first."""
    if not isinstance(n, int) or n < 0:
        raise PlanError(f"agg.top takes a count of 0 or more, got {shorten(n)}")
    return Largest(n)


sum = Sum()
count = Count()
min = Extreme(builtins.min)
max = Extreme(builtins.max)
mean = Mean()
variance = Variance()
stdev = Stdev()
distinct = Distinct()
