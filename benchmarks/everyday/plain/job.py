"""A stand-in for `daskmr.Job`, which notes its steps and hands them to the peer."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from operator import itemgetter
from typing import Any

from benchmarks.everyday import PEER_VARIABLE
from benchmarks.everyday.plain import agg
from benchmarks.everyday.plain.sources import from_pairs, read_text
from benchmarks.everyday.plain.steps import (
    Accumulate,
    Each,
    Join,
    Sort,
    Step,
    Top,
    calling,
    reducing,
)
from benchmarks.jobs import Pairs

_counters: Counter[str] = Counter()


def count(name: str, n: int = 1) -> None:
    """Costs what counting would, but the totals are not brought back."""
    _counters[name] += n


def peer() -> Any:
    return import_module(f"{__package__}.{os.environ[PEER_VARIABLE]}")


class Result:
    def __init__(self, held: Any) -> None:
        self.held = held

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        pairs: Pairs = peer().collect(self.held)
        return iter(pairs)

    def to_dict(self) -> dict[Any, Any]:
        return dict(iter(self))


def _source(source: Any) -> Any:
    if isinstance(source, Result):
        return source.held
    if isinstance(source, dict):
        return from_pairs(source.items())
    return read_text(source) if isinstance(source, str) else source


def _order(by: Any) -> Any:
    if callable(by):
        return lambda pair: by(*pair)
    return itemgetter(("key", "value").index(by))


class Job:
    def __init__(self, name: str = "job", steps: tuple[Step, ...] = (), combiner: Any = None):
        self.name, self.steps, self.combiner = name, steps, combiner

    def _then(self, step: Step) -> Job:
        return Job(self.name, (*self.steps, step))

    def map(self, fn: Any) -> Job:
        return self._then(Each(calling(fn)))

    def filter(self, fn: Any) -> Job:
        return self._then(Each(lambda pairs: (pair for pair in pairs if fn(*pair))))

    def map_partitions(self, fn: Any) -> Job:
        return self._then(Each(lambda pairs: fn(iter(pairs)) or ()))

    def combine(self, fn: Any) -> Job:
        return Job(self.name, self.steps, fn)

    def reduce(self, fn: Any, *, sort_values: Any = False) -> Job:
        def in_order(groups: Pairs) -> Pairs:
            by = sort_values if callable(sort_values) else None
            return calling(fn)((key, sorted(values, key=by)) for key, values in groups)

        return self._then(reducing(in_order if sort_values else calling(fn), self.combiner))

    def fold(self, aggregate: Any) -> Job:
        if isinstance(aggregate, dict):
            aggregate = agg.several(aggregate)
        finish = aggregate.finish

        def finished(states: Pairs) -> Pairs:
            return ((key, finish(state)) for key, state in states)

        return self._then(Accumulate(iter if finish is agg.same else finished, aggregate))

    def sort(self, *, by: Any = "key", reverse: bool = False) -> Job:
        return self._then(Sort(_order(by), reverse))

    def top(self, n: int, *, by: Any = "value") -> Job:
        return self._then(Top(_order(by), n))

    def join(self, other: Any, *, how: str = "inner") -> Job:
        if how not in ("inner", "left"):
            raise NotImplementedError(f"the peers have no {how} join")
        return self._then(Join(_source(other), how))

    def run(self, source: Any, output: str | None = None) -> Result | None:
        if output is None:
            return Result(peer().run(_source(source), self.steps))
        peer().save(_source(source), self.steps, output)
        return None
