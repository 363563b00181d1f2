"""The built-in aggregates on all the groups of a batch at once.

Each function gives what the aggregate's own method gives for every group, none of which is empty.
Where it cannot be sure of that, it raises ``Unsupported``, and Python calls the method.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from daskmr import agg
from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Coded,
    Column,
    Dicts,
    Lists,
    Maps,
    Moments,
    Nones,
    Tuples,
    from_values,
    has_nan,
    is_none,
    is_uniform,
    type_of,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.comparing.hashing import column_hashes
from daskmr.columnar.kernels.containers.dicts import tallied
from daskmr.columnar.kernels.containers.sequences import fields_of, filtered, flattened, iterated
from daskmr.columnar.kernels.containers.sets import set_of
from daskmr.columnar.kernels.containers.summaries import either, extreme, first_few, summed
from daskmr.columnar.kernels.numbers import FLOAT_LIMIT, INT_LIMIT, magnitude
from daskmr.columnar.shuffling.grouping import sort_keys


def _groups_for(fold: agg.Aggregator, groups: Lists) -> Lists:
    # A subclass of the user's may do anything.
    is_built_in = type(fold).__module__.startswith(agg.__name__) and not isinstance(fold, agg.Fold)
    require(is_built_in, "an aggregate that only Python can do")
    return iterated(groups)


def summarised(fold: agg.Aggregator, groups: Lists) -> Column:
    """Return ``fold.summarise(values)``."""
    groups = _groups_for(fold, groups)
    match fold:
        case agg.Several():
            return Tuples(tuple(summarised(one, groups) for one in fold.named.values()))
        case agg.Count():
            return groups.lengths()
        case agg.Sum():
            return summed(groups)
        case agg.Mean():
            return Tuples((summed(groups), groups.lengths()))
        case agg.Variance():
            return _deviations(groups)
        case agg.Distinct():
            return _distinct(groups)
        case agg.Extreme() | agg.Largest():
            return _picked(fold, groups)
    from daskmr.agg.fields import Selected

    if isinstance(fold, Selected):
        items = groups if fold.index is None else fields_of(groups)[fold.index]
        items = _without_nones(items) if fold.skips_none else items
        return _if_any(items, lambda some: Tuples((summarised(fold.inner, some),)), None)
    from daskmr.columnar.aggregates import sketches

    return sketches.summarised(fold, groups)


def concluded(fold: agg.Aggregator, groups: Lists, with_sets: bool = False) -> Any:
    """Return ``fold.conclude(accumulators)``. Only compiled code can take it ``with_sets``."""
    groups = _groups_for(fold, groups)
    match fold:
        case agg.Several(named=named):
            require(all(type(label) is str for label in named), "labels that are not strings")
            fields = zip(named.values(), fields_of(groups))
            return Dicts(tuple(named), tuple(concluded(*field, with_sets) for field in fields))
        case agg.Distinct():
            require(with_sets, "an answer that no column holds")
            values = flattened(groups)
            require(is_uniform(_as_keys(values.items)) and not has_nan(values.items), "odd members")
            return replace(set_of(set, values), function=fold.set_of)
        case agg.Sum() | agg.Count():
            return summed(groups)
        case agg.Mean():
            sums, counts = (_added(_array(field), groups) for field in fields_of(groups))
            return _divided(sums, counts)
        case agg.Stdev():
            return np.sqrt(np.abs(_variances(groups)))
        case agg.Variance():
            return _variances(groups)
        case agg.Extreme():
            return _picked(fold, groups)
        case agg.Largest():
            return _picked(fold, flattened(groups))
    from daskmr.agg.fields import Selected

    if isinstance(fold, Selected):

        def answers(some: Lists) -> Any:
            return concluded(fold.inner, fields_of(some)[0], with_sets)

        return _if_any(_without_nones(groups), answers, fold.inner.of_nothing())
    from daskmr.columnar.aggregates import sketches

    return sketches.concluded(fold, groups)


def counters_added(groups: Lists) -> Maps:
    """Return the unfinished sum of each group of ``Counter``s of ints."""
    counters = groups.flattened()
    if not isinstance(counters, Maps) or counters.kind is not Counter:
        raise Unsupported("values that are no Counters")
    keys, amounts = fields_of(flattened(Lists.of_lengths(counters.entries, groups.lengths())))
    require(type_of(amounts.items) is int, "counts that are not ints")
    return tallied(keys, amounts)


def _without_nones(groups: Lists) -> Lists:
    if isinstance(groups.items, np.ndarray):
        return groups
    return filtered(groups, ~is_none(groups.items))


def _if_any(groups: Lists, kernel: Callable[[Lists], Any], otherwise: Any) -> Column:
    """Return what ``kernel`` gives for each group, or ``otherwise`` for one that is empty."""
    return either(
        groups.lengths() > 0,
        lambda rows: kernel(iterated(groups.take(rows))),
        lambda rows: from_values([otherwise]).take(np.zeros_like(rows)),
    )


def _picked(fold: agg.Extreme | agg.Largest, groups: Lists) -> Column:
    """Do an aggregate that keeps some of the values themselves."""
    # The kernels refuse what they cannot compare, but the aggregates also look at a lone value.
    require(not has_nan(groups.items), "a NaN")
    if isinstance(fold, agg.Largest):
        return first_few(True, fold.n, groups)
    return extreme(fold.pick is max, groups)


def _as_keys(values: Column) -> Column:
    """Put ints in the place of dates and times. Rows with the same ints are equal."""
    if isinstance(values, Coded) and values.kind is date:
        return values.codes
    if isinstance(values, Moments):
        return values.instants()
    return values.rebuilt(_as_keys) if isinstance(values, Tuples) else values


def _distinct(groups: Lists) -> Lists:
    """Return the first of each group's equal values."""
    owned = Tuples((groups.owners(), _as_keys(groups.items)))
    require(is_uniform(owned), "values that a set may not take")
    rows, starts = sort_keys(owned, column_hashes(owned))
    is_first = np.zeros(len(rows), bool)
    is_first[rows.take(starts)] = True
    return filtered(groups, is_first)


def _array(groups: Lists) -> Array:
    if not isinstance(groups.items, np.ndarray) or groups.items.dtype == bool:
        raise Unsupported("values that are not all ints or all floats")
    return groups.items


def _added(numbers: Array, groups: Lists) -> Any:
    """Add up the ``numbers`` of each group in order, as ``+`` does and ``sum`` may not."""
    if numbers.dtype == np.float64:
        return np.bincount(groups.owners(), numbers, len(groups))
    return summed(Lists(numbers, groups.starts, groups.ends))


def _divided(numbers: Array, counts: Array) -> Array:
    """Return ``number / count``, which for ints is rounded only once."""
    for array in numbers, counts:
        require(array.dtype == np.float64 or magnitude(array) <= FLOAT_LIMIT, "a large int")
    return np.divide(numbers, counts)


def _centres(totals: Any, counts: Array) -> Any:
    return totals / counts if totals.dtype == np.float64 else totals // counts


def _require_room(*factors: Array) -> None:
    """Refuse ints of these sizes if a sum of a few of their products might pass 64 bits."""
    if all(factor.dtype == np.int64 for factor in factors):
        require(math.prod(map(magnitude, factors)) < INT_LIMIT // 8, "an int beyond 64 bits")


@np.errstate(all="ignore")
def _deviations(groups: Lists) -> Tuples:
    values, counts = _array(groups), groups.lengths()
    _require_room(values)
    centres = _centres(summed(groups), counts)
    distances = values - centres.repeat(counts)
    _require_room(distances, distances)
    sums = _added(distances, groups), _added(distances * distances, groups)
    return Tuples((counts, centres, *sums))


@np.errstate(all="ignore")
def _variances(groups: Lists) -> Array:
    lengths, centres, distances, squares = map(_array, fields_of(groups))
    n = _added(lengths, groups)
    _require_room(lengths, centres)
    common = _centres(summed(Lists(lengths * centres, groups.starts, groups.ends)), n)
    shifts = centres - common.repeat(groups.lengths())
    _require_room(lengths, shifts, shifts)
    _require_room(distances, shifts)
    # Each accumulator adds two terms to either sum, and the order of floats matters.
    twice = Lists(Nones(2 * len(shifts)), 2 * groups.starts, 2 * groups.ends)
    terms = (distances, lengths * shifts), (squares, (2 * distances + lengths * shifts) * shifts)
    distances, squares = (_added(np.stack(two, axis=1).ravel(), twice) for two in terms)
    _require_room(n, squares)
    _require_room(distances, distances)
    variances = _divided(n * squares - distances * distances, n * (n - 1))
    return np.where(n == 1, math.nan, variances)
