"""Joining: of two shuffled sides, or of a stream with a small table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

from daskmr.core.context import current
from daskmr.core.records import ATOMS, Pair
from daskmr.memory.blocks import load
from daskmr.plan import operators as ops
from daskmr.plan.steps import Join, Step
from daskmr.runtime.calls import Locate, blaming, failure
from daskmr.runtime.lending import Lender
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.shuffle.grouping import in_hash_order
from daskmr.shuffle.hashing import PLAIN_KEYS, BadKey, groupable, groupable_pairs, original
from daskmr.shuffle.segments import Segment, blocks_of

_MISSING = (None,)
_PLAIN_NAMES = ((str, "str"), (bytes, "bytes"), (Integral, "int"), (Real, "float"))


def _type_name(key: Any) -> str:
    """Name the type of a key. A subclass of a plain type, or a NumPy scalar, has the plain name."""
    if isinstance(key, tuple):
        return f"tuple[{', '.join(map(_type_name, key))}]"
    known = (name for kind, name in _PLAIN_NAMES if isinstance(key, kind))
    return next(known, type(key).__name__)


class _KeyTypes:
    """Puts in the task's metrics the types of a join's keys, for as long as none has matched."""

    def __init__(self, step: Step) -> None:
        self._metrics, self._number = current().metrics, step.number
        self._names: tuple[set[str], set[str]] = set(), set()
        self._metrics.join_keys[step.number] = self._names

    def note(self, side: int, keys: Iterable[Any]) -> None:
        examples = {type(key): key for key in map(original, keys)}
        self._names[side].update(map(_type_name, examples.values()))

    def matched(self) -> None:
        self._metrics.join_keys[self._number] = None


def join(step: Join, tables: Iterable[list[dict[Any, Sequence[Any]]]]) -> Iterator[Pair]:
    """Yield ``(key, (left, right))`` for each pair of tables, the left values in the outer loop."""
    unmatched = () if step.how == "inner" else _MISSING
    types: _KeyTypes | None = _KeyTypes(step)
    lend = (lender := Lender(step)).lend
    for left, right in tables:
        if types and left.keys().isdisjoint(right):
            types.note(0, left)
            types.note(1, right)
        elif types:
            types.matched()
            types = None
        keys = dict.fromkeys(chain(left, right)) if step.how == "outer" else left
        for slot in in_hash_order(keys):
            key, others = original(slot), right.get(slot, unmatched)
            values = left.get(slot, _MISSING) if others else ()
            for value in values:
                for other in others:
                    # Whatever goes into several pairs is lent to each.
                    own = value if len(others) == 1 or type(value) in ATOMS else lend(key, value)
                    other = other if len(values) == 1 or type(other) in ATOMS else lend(key, other)
                    yield key, (own, other)
    lender.finish()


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


def broadcast_join(operator: ops.BroadcastJoin, stream: Stream, attempt: Attempt) -> Stream:
    """Join each pair with the table that another stage has made."""
    table = attempt.broadcasts[operator.reads[0]]
    return Stream([_looked_up(operator.step, stream.pairs(), table, stream.locate)], stream.locate)


def _looked_up(
    step: Join, pairs: Iterable[Pair], side: list[Segment], locate: Locate
) -> Iterator[Pair]:
    """Yield ``(key, (left, right))`` for each of ``pairs``, in their order."""
    with blaming(step):
        table = _table([*chain.from_iterable(map(groupable_pairs, map(load, blocks_of(side))))])
    find, unmatched = table.get, () if step.how == "inner" else _MISSING
    types, seen, has_matched = _KeyTypes(step), set(), False
    lend = (lender := Lender(step)).lend
    for key, value in pairs:
        try:
            others = find(key if type(key) in PLAIN_KEYS else groupable(key), unmatched)
        except BadKey as error:
            raise failure(step, error, (key, value), locate()) from None
        if not has_matched:
            if has_matched := others is not unmatched:
                types.matched()
            elif type(key) not in seen:
                seen.add(type(key))
                types.note(0, [key])
        for other in others:
            own = value if type(value) in ATOMS or len(others) == 1 else lend(key, value)
            yield key, (own, other if type(other) in ATOMS else lend(key, other))
    lender.finish()
    if not has_matched:
        types.note(1, table)
