"""Joining: of two shuffled sides, or of a stream with a small table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from daskmr.kernels.blocks import load
from daskmr.kernels.calls import Locate, blaming, failure
from daskmr.kernels.grouping import in_hash_order
from daskmr.kernels.keys import PLAIN_KEYS, BadKey, groupable, groupable_pairs, original
from daskmr.kernels.parcels import Parcel, blocks_of
from daskmr.plan import Join
from daskmr.records import Pair
from daskmr.stages import Lookup

_MISSING = (None,)


def join(step: Join, tables: Iterable[list[dict[Any, Sequence[Any]]]]) -> Iterator[Pair]:
    """Yield ``(key, (left, right))`` for each pair of tables, the left values in the outer loop."""
    unmatched = () if step.how == "inner" else _MISSING
    for left, right in tables:
        keys = dict.fromkeys(chain(left, right)) if step.how == "outer" else left
        for slot in in_hash_order(keys):
            key, others = original(slot), right.get(slot, unmatched)
            for value in left.get(slot, _MISSING) if others else ():
                for other in others:
                    yield key, (value, other)


def _table(pairs: list[Pair]) -> Mapping[Any, Sequence[Any]]:
    # Keys are usually distinct, and then no Python loop is needed.
    single = dict(zip(map(itemgetter(0), pairs), zip(map(itemgetter(1), pairs))))
    if len(single) == len(pairs):
        return single
    del single
    table = defaultdict(list)
    for key, value in pairs:
        table[key].append(value)
    return table


def look_up(
    step: Lookup, pairs: Iterable[Pair], side: list[Parcel], locate: Locate
) -> Iterator[Pair]:
    """Yield ``(key, (left, right))`` for each of ``pairs``, in their order."""
    with blaming(step):
        table = _table([*chain.from_iterable(map(groupable_pairs, map(load, blocks_of(side))))])
    find, unmatched = table.get, () if step.how == "inner" else _MISSING
    for key, value in pairs:
        try:
            others = find(key if type(key) in PLAIN_KEYS else groupable(key), unmatched)
        except BadKey as error:
            raise failure(step, error, (key, value), locate()) from None
        for other in others:
            yield key, (value, other)
