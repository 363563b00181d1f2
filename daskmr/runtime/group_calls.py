"""Calling a reducer or a combiner on groups of rows, which may have ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from daskmr.core.records import Pair
from daskmr.plan.steps import Callback, Hooks, Step
from daskmr.runtime import calls
from daskmr.runtime.spec import Attempt
from daskmr.shuffle.grouping import Group


def on_groups(
    step: Step, hooks: Hooks, attempt: Attempt | None, ranks: list[Any] | None = None
) -> Callable[[Iterable[Group]], Iterable[Iterable[Pair]]]:
    """Return a function from some groups to the batches that a reducer or a combiner gives."""

    def called(groups: Iterable[Group], fn: Callback = hooks.fn) -> list[Iterator[Pair]]:
        return [calls.call_each(step, under_ranks(fn, ranks) if ranks else fn, groups)]

    if not (attempt and attempt.spec.is_large):
        return called
    from daskmr.runtime.loops.running import Caller

    return Caller(step, hooks, attempt, called, ranks=ranks).batches


def unranked(groups: Iterable[Group], ranks: list[Any]) -> Iterator[Group]:
    """Yield the groups without their ranks, and keep that of the latest in ``ranks[0]``."""
    for (ranks[0], key), values in groups:
        yield key, values


def under_ranks(fn: Callback, ranks: list[Any]) -> Callback:
    """Return a reducer that gives ``(rank, pair)``, for groups that are ``unranked``."""
    is_trusted = calls.only_yields_pairs(fn)

    def reduce(key: Any, values: Any) -> Iterator[Pair]:
        returned: Any = fn(key, values)
        for pair in returned if is_trusted else calls.pairs_in(returned):
            yield ranks[0], pair

    return reduce
