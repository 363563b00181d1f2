"""The steps that a job comes down to, whether it is native or an MRJob."""

import json
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any, TypeAlias

from benchmarks.everyday.plain import agg
from benchmarks.jobs import Pairs

Stream: TypeAlias = Callable[[Pairs], Pairs]


def calling(callback: Any) -> Stream:
    """All that the callback gives for each pair, or for each key and its values."""
    return lambda pairs: chain.from_iterable(filter(None, starmap(callback, pairs)))


@dataclass
class Each:
    """Works on any share of the pairs."""

    apply: Stream


@dataclass
class Group:
    """Brings the values of each key together in a list, which a combiner may keep short."""

    finish: Stream  # of keys and their lists
    combiner: Any = None
    alone: bool = False  # one task must see every key

    def combined(self, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in self.combiner(key, iter(values))]

    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        groups = defaultdict(list)
        if self.combiner is None:
            for key, value in pairs:
                groups[key].append(value)
            return groups
        most = agg.WAITING
        for key, value in pairs:
            values = groups[key]
            values.append(value)
            if len(values) % most == 0:
                groups[key] = self.combined(key, values)
        return groups

    def to_send(self, pairs: Pairs) -> Pairs:
        """What one task has for each key, as small as it can be made."""
        groups = self.gather(pairs).items()
        if self.combiner is None:
            return groups
        return (
            (k, self.combined(k, values) if len(values) > 1 else values) for k, values in groups
        )

    merge = staticmethod(operator.iadd)


@dataclass
class Accumulate:
    """Folds the values of each key into one state."""

    finish: Stream  # of keys and their states
    aggregate: agg.Aggregate
    alone: bool = False

    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        return self.aggregate.gather(pairs)

    def to_send(self, pairs: Pairs) -> Pairs:
        return self.gather(pairs).items()

    @property
    def merge(self) -> Callable[[Any, Any], Any]:
        return self.aggregate.merge


@dataclass
class Sort:
    by: Callable[[Any], Any]  # of a pair
    reverse: bool


@dataclass
class Top:
    by: Callable[[Any], Any]
    n: int


@dataclass
class Join:
    other: Any  # a source
    how: str


Step: TypeAlias = Each | Group | Accumulate | Sort | Top | Join


def _summing(key: Any, values: Any) -> Pairs:
    yield key, sum(values)


def _summing_method(self: Any, key: Any, values: Any) -> Pairs:
    yield key, sum(values)


def _only_sums(combiner: Any) -> bool:
    code = getattr(combiner, "__code__", None)
    return code is not None and any(
        (code.co_code, code.co_names) == (model.__code__.co_code, model.__code__.co_names)
        for model in (_summing, _summing_method)
    )


def reducing(finish: Stream, combiner: Any, alone: bool = False) -> Step:
    """A combiner that is just `yield key, sum(values)` becomes the `+=` that anyone would write."""
    if _only_sums(combiner):
        return Accumulate(lambda totals: finish((k, [n]) for k, n in totals), agg.sum, alone)
    return Group(finish, combiner, alone)


def joined(pairs: Pairs, other: Pairs, how: str) -> Pairs:
    """An inner or left join, with the other side in a dict."""
    table = defaultdict(list)
    for key, value in other:
        table[key].append(value)
    missing = [None] if how == "left" else []
    for key, value in pairs:
        for match in table.get(key, missing):
            yield key, (value, match)


_encode = json.JSONEncoder(
    ensure_ascii=False, default=lambda item: sorted(item) if isinstance(item, set) else str(item)
).encode
_COLLECTIONS = (tuple, list, dict, set)


def as_line(pair: tuple[Any, Any]) -> str:
    """Key, tab and value, with collections as JSON."""
    key, value = pair
    if isinstance(key, _COLLECTIONS):
        key = _encode(key)
    if isinstance(value, _COLLECTIONS):
        value = _encode(value)
    return f"{key}\t{value}"


def write(pairs: Iterable[Any], path: str) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.writelines(as_line(pair) + "\n" for pair in pairs)
