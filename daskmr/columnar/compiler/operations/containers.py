"""What is done to strings, lists and tuples as sequences, and to anything that can be iterated."""

from __future__ import annotations

import operator
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

from daskmr.columnar.compiler.operations.registry import (
    ANY,
    INDEX,
    LIST,
    NEEDLE,
    POSITION,
    STR,
    STRING,
    TUPLE,
    Operand,
    fixed,
    imported,
    is_small,
    kernel,
)


def later(name: str, *first: Any, **named: Any) -> Callable[..., Any]:
    """Return a kernel such as ``"sets.has"``, like ``partial``, without importing NumPy yet."""
    return partial(imported(f"containers.{name}"), *first, **named)


_VIEWS = tuple(map(type, ({}.keys(), {}.values(), {}.items())))
ITERABLE = Operand((str, list, tuple, dict, Counter, set, frozenset, deque, *_VIEWS))
ITEMS, SEQUENCE = Operand((list, tuple)), Operand((str, list, tuple))
_SLICE = fixed(slice, where=lambda part: is_small(part.start, part.stop, part.step))
_STEP = fixed(int, NoneType, where=is_small)

kernel("len", [ITERABLE], int, lambda items: items.lengths())

# Items and slices

_slice = later("sequences.sliced")
for _owner in STR, LIST, TUPLE:
    (_kind,) = _owner.kinds
    for _index in POSITION, INDEX:
        _gives = str if _kind is str else object
        kernel("operator.getitem", [_owner, _index], _gives, later("sequences.item"))
    kernel(
        "operator.getitem", [_owner, _SLICE], _kind, lambda x, s: _slice(x, s.start, s.stop, s.step)
    )
    for _start in _STEP, INDEX:
        for _stop in _STEP, INDEX:
            kernel("operator.getslice", [_owner, _start, _stop, _STEP], _kind, _slice)

# New sequences

kernel("list", [Operand((set, frozenset))], list, later("sets.listed"))
kernel("list", [ITERABLE], list, later("sequences.converted", list))
kernel("tuple", [ITERABLE], tuple, later("sequences.converted", tuple))
kernel("operator.add", [LIST, LIST], list, later("sequences.concatenated"))
kernel("operator.add", [TUPLE, TUPLE], tuple, later("sequences.concatenated"))
kernel(
    "collections.deque",
    [LIST, fixed(int, where=range(1, 2**31).__contains__)],
    deque,
    later("sequences.windows"),
)
kernel("itertools.groupby", [ITERABLE, ITERABLE], list, later("searching.runs_of_equals"))
kernel("reversed", [SEQUENCE], list, later("sequences.backwards"))
kernel("zip.transposed", [ITERABLE], list, later("sequences.transposed"))
kernel("str.join", [STRING, ITERABLE], str, later("sequences.joined"))
kernel("itertools.pairwise", [ITERABLE], list, later("sequences.pairwise"))
kernel("itertools.chain.from_iterable", [ITERABLE], list, later("sequences.flattened"))
for _name in "combinations", "combinations_with_replacement", "permutations":
    kernel(f"itertools.{_name}", [ITERABLE, POSITION], list, later(f"sequences.{_name}"))
for _count in range(1, 5):
    _factors = [ITERABLE] * _count
    kernel("itertools.chain", _factors, list, later("sequences.chained"))
    kernel("itertools.product", _factors, list, later("sequences.product"), repeat=POSITION)

# Summaries

kernel("sum", [ITERABLE], object, later("summaries.summed"))
kernel("math.fsum", [ITERABLE], float, later("statistics.fsum"))
kernel("statistics.fmean", [ITERABLE], float, later("statistics.fmean"))
kernel("statistics.mean", [ITERABLE], object, later("statistics.mean"))
kernel("statistics.median", [ITERABLE], object, later("statistics.median"))
for _name in "variance", "pvariance", "stdev", "pstdev":
    _spread = later("statistics.spread", is_sample=_name[0] != "p", as_root="stdev" in _name)
    kernel(f"statistics.{_name}", [ITERABLE], object, _spread)
kernel("any", [ITERABLE], bool, later("summaries.true_items", every=False))
kernel("all", [ITERABLE], bool, later("summaries.true_items", every=True))
kernel("min", [ITERABLE], object, later("summaries.extreme", False), key=ITEMS, default=ANY)
kernel("max", [ITERABLE], object, later("summaries.extreme", True), key=ITEMS, default=ANY)
kernel("sorted", [ITERABLE], list, later("summaries.in_order"), key=ITEMS, reverse=fixed(bool))
kernel("heapq.nsmallest", [INDEX, ITERABLE], list, later("summaries.first_few", False), key=ITEMS)
kernel("heapq.kept", [INDEX, LIST], list, later("summaries.kept_in_heap"))
kernel("heapq.nlargest", [INDEX, ITERABLE], list, later("summaries.first_few", True), key=ITEMS)

# Searching and comparing

kernel("operator.contains", [STR, NEEDLE], bool, lambda text, needle: text.contains(needle))
for _sought in STRING, ANY:
    kernel("operator.contains", [ITEMS, _sought], bool, later("searching.has"))
    kernel("list.index tuple.index", [ITEMS, _sought], int, later("searching.index"))
    kernel("list.count tuple.count", [ITEMS, _sought], int, later("searching.count"))
for _test in operator.eq, operator.lt, operator.le, operator.gt, operator.ge:
    for _side in LIST, TUPLE:
        kernel(f"operator.{_test.__name__}", [_side] * 2, bool, later("searching.compared", _test))
