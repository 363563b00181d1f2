"""Doing a step on a list, as one task would, while keeping what each call gave."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from daskmr.core.context import own_task
from daskmr.core.records import Pair
from daskmr.engine import launch
from daskmr.errors import DaskmrError, shorten
from daskmr.io.sources.coerce import as_input
from daskmr.io.sources.memory import from_pairs
from daskmr.options import Options
from daskmr.plan.steps import (
    Aggregate,
    Barrier,
    Combine,
    Hooks,
    Join,
    Map,
    MapPartitions,
    PerTask,
    Reduce,
    Sort,
    Step,
    Top,
)
from daskmr.result import Result
from daskmr.runtime.calls import blaming, call_each, call_once
from daskmr.runtime.joining import join
from daskmr.shuffle.grouping import in_hash_order
from daskmr.shuffle.hashing import groupable, original


class Call(NamedTuple):
    """The pairs of one call: the objects themselves, and copies made as each was yielded."""

    live: list[Pair]
    as_yielded: list[Pair]


def copy_of(value: Any) -> Any:
    """Return a deep copy, or say why there can be none."""
    try:
        return deepcopy(value)
    except Exception as error:
        raise DaskmrError(
            f"check has to copy each pair, and cannot copy {shorten(value)} ({error}); "
            "use plain data, such as a list in place of a generator"
        ) from None


def _table(step: Step, pairs: Iterable[Pair]) -> dict[Any, list[Any]]:
    table: dict[Any, list[Any]] = {}
    with blaming(step):
        for key, value in pairs:
            table.setdefault(groupable(key), []).append(value)
    return table


def groups_of(step: Step, pairs: Iterable[Pair]) -> list[Pair]:
    """Return ``(key, values)`` for each key, in the order in which ``step`` would get them."""
    table = _table(step, pairs)
    order = step.order if isinstance(step, Reduce) else "seen" if step.role == "combine" else "hash"
    groups = [(original(k), table[k]) for k in (in_hash_order(table) if order == "hash" else table)]
    with blaming(step):
        if order not in ("hash", "seen"):
            groups.sort(key=lambda group: order(group[0]) if callable(order) else group[0])
        if isinstance(step, Reduce) and step.sort_values:
            for _, values in groups:
                values.sort(key=step.sort_values if callable(step.sort_values) else None)
    return groups


def is_grouping(step: Step) -> bool:
    """Tell whether ``step`` calls its function with a key's values."""
    return isinstance(step, Combine | Reduce | Aggregate)


def arguments_of(step: Step, pairs: Iterable[Pair]) -> list[Pair]:
    """Return what ``step`` is called with, given the ``pairs`` that reach it."""
    return groups_of(step, pairs) if is_grouping(step) else list(pairs)


def _watched(pairs: Iterable[Pair]) -> Call:
    call = Call([], [])
    for pair in pairs:
        call.live.append(pair)
        call.as_yielded.append(copy_of(pair))
    return call


def folded(step: Aggregate, key: Any, chunks: Sequence[list[Any]]) -> Iterator[Pair]:
    """Yield a key's pair, with its values summarised a chunk at a time."""
    yield key, step.fold.conclude([step.fold.summarise(chunk) for chunk in chunks])


def _whole(step: Step, pairs: list[Pair]) -> Iterable[Pair]:
    """Do a step that has no function of one record or one group."""
    if isinstance(step, Barrier):
        return pairs
    if isinstance(step, MapPartitions):
        return call_once(step, step.fn, iter(pairs))
    if isinstance(step, Join):
        tables: Any = [_table(step, pairs), _table(step, step.other)]
        return join(step, [tables])
    if isinstance(step, Sort | Top):
        by = step.by
        rank: Callable[[Pair], Any] = (
            (lambda pair: by(*pair)) if callable(by) else itemgetter(int(by == "value"))
        )
        with blaming(step):
            in_order = sorted(pairs, key=rank, reverse=isinstance(step, Top) or step.reverse)
        return in_order[: step.n] if isinstance(step, Top) else in_order
    return by_engine([step], from_pairs(pairs))


def by_engine(
    steps: Sequence[Step], source: Any, *, limit: int | None = None, workers: int = 1
) -> list[Pair]:
    """Return what a real run of ``steps`` makes of ``source``."""
    options = Options(limit=limit, workers=workers)
    return list(Result(*launch.run("check", steps, as_input(source), None, options)))


def perform(step: Step, arguments: list[Pair]) -> list[Call]:
    """Do ``step`` as one task. What the hooks of a ``PerTask`` give follows all the calls."""
    with own_task():
        if isinstance(step, Aggregate):
            fold = partial(folded, step)
            return [_watched(call_each(step, fold, [(key, [all_])])) for key, all_ in arguments]
        if not isinstance(step, Map | Combine | Reduce):
            return [_watched(_whole(step, arguments))]
        with blaming(step):
            fn, start, finish = step.fn.create() if isinstance(step.fn, PerTask) else Hooks(step.fn)
        opening = [_watched(call_once(step, start))] if start else []
        calls = [_watched(call_each(step, fn, [each])) for each in arguments]
        return calls + opening + ([_watched(call_once(step, finish))] if finish else [])


def yielded(calls: Iterable[Call]) -> list[Pair]:
    """Return all the pairs of ``calls``, as they were when they were yielded."""
    return [pair for call in calls for pair in call.as_yielded]


def through(steps: Iterable[Step], pairs: Iterable[Pair]) -> list[Pair]:
    """Return what ``steps`` make of copies of ``pairs``, with one task for each step."""
    done = list(map(copy_of, pairs))
    for step in steps:
        done = yielded(perform(step, arguments_of(step, done)))
    return done
