"""Stand-ins for daskmr's aggregates."""

import builtins
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from heapq import nlargest
from typing import Any

from benchmarks.jobs import Pairs

#: The values of a key that may wait before they are folded or combined, which bounds the memory.
WAITING = 256


def same(state: Any) -> Any:
    return state


class Aggregate:
    """`of` makes a state from a list of values, and `add` puts one more value in it."""

    def __init__(
        self,
        of: Callable[[list[Any]], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Any] = same,
    ) -> None:
        self.of, self.add, self.merge, self.finish = of, add, merge, finish

    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        """Each key's state. Built-ins over short lists cost what statements in the loop would."""
        of, merge = self.of, self.merge
        states: dict[Any, Any] = {}
        waiting: dict[Any, list[Any]] = defaultdict(list)
        for key, value in pairs:
            values = waiting[key]
            values.append(value)
            if len(values) == WAITING:
                state = of(waiting.pop(key))
                states[key] = merge(states[key], state) if key in states else state
        for key, values in waiting.items():
            states[key] = merge(states[key], of(values)) if key in states else of(values)
        return states


class Sum(Aggregate):
    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        totals: dict[Any, Any] = {}
        for key, value in pairs:
            if key in totals:
                totals[key] += value
            else:
                totals[key] = value
        return totals


class Count(Aggregate):
    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        counts: dict[Any, int] = defaultdict(int)
        for key, _ in pairs:
            counts[key] += 1
        return counts


class Fold(Aggregate):
    def __init__(self, create: Any, add: Any, merge: Any, finish: Any = same) -> None:
        def of(values: list[Any]) -> Any:
            state = create()
            for value in values:
                state = add(state, value)
            return state

        super().__init__(of, add, merge, finish)
        self.create = create

    def gather(self, pairs: Pairs) -> dict[Any, Any]:
        add = self.add
        states: dict[Any, Any] = defaultdict(self.create)
        for key, value in pairs:
            states[key] = add(states[key], value)
        return states


def _include(values: set[Any], value: Any) -> set[Any]:
    values.add(value)
    return values


def _total(values: list[Any]) -> Any:
    return builtins.sum(values[1:], values[0])


def _moments(values: list[float]) -> tuple[int, float, float]:
    """The number of values, their mean, and the sum of their squared distances from it."""
    centre = builtins.sum(values) / len(values)
    return len(values), centre, math.dist(values, [centre] * len(values)) ** 2


def _merge_moments(one: Any, other: Any) -> tuple[int, float, float]:
    n, gap = one[0] + other[0], other[1] - one[1]
    return n, one[1] + gap * other[0] / n, one[2] + other[2] + gap * gap * one[0] * other[0] / n


sum = Sum(_total, operator.add, operator.add)
count = Count(len, lambda n, _: n + 1, operator.add)
min = Aggregate(builtins.min, builtins.min, builtins.min)
max = Aggregate(builtins.max, builtins.max, builtins.max)
distinct = Aggregate(set, _include, operator.ior)
mean = Aggregate(
    lambda values: (_total(values), len(values)),
    lambda state, value: (state[0] + value, state[1] + 1),
    lambda one, other: (one[0] + other[0], one[1] + other[1]),
    lambda state: state[0] / state[1],
)
variance = Aggregate(
    _moments,
    lambda state, value: _merge_moments(state, (1, value, 0.0)),
    _merge_moments,
    lambda state: state[2] / (state[0] - 1) if state[0] > 1 else math.nan,
)


def top(n: int) -> Aggregate:
    def largest(values: list[Any]) -> list[Any]:
        return nlargest(n, values)

    def add(values: list[Any], value: Any) -> list[Any]:
        values.append(value)
        return largest(values) if len(values) > n + WAITING else values

    return Aggregate(largest, add, lambda one, other: largest(one + other), largest)


def several(named: dict[str, Aggregate]) -> Aggregate:
    parts = list(named.values())
    return Aggregate(
        lambda values: [part.of(values) for part in parts],
        lambda states, value: [part.add(state, value) for part, state in zip(parts, states)],
        lambda one, other: [part.merge(a, b) for part, a, b in zip(parts, one, other)],
        lambda states: {name: part.finish(s) for (name, part), s in zip(named.items(), states)},
    )
