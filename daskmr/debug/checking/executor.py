"""Running steps on lists of pairs, as single tasks would.

The probes run a step thousands of times, choose what each task gets, and look at each call. The
engine offers none of that, so this is a plain version of it, built on the same calls and keys.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from daskmr.core.context import own_task
from daskmr.core.equality import groupable, original
from daskmr.core.records import Pair
from daskmr.engine import launch
from daskmr.errors import DaskmrError, shorten
from daskmr.io.objects import Input, from_pairs
from daskmr.memory.copying import Copier
from daskmr.options import Options
from daskmr.plan import steps as plan
from daskmr.plan.steps import Step
from daskmr.result import Result
from daskmr.runtime.calls import blaming, call_each, call_once
from daskmr.runtime.joining import Joiner
from daskmr.shuffle.grouping import in_hash_order

#: The steps whose function is called with a key's values.
GROUPING = (plan.Combine, plan.Reduce, plan.Aggregate)


def by_engine(steps: Sequence[Step], source: Input, **options: Any) -> list[Pair]:
    """Return what a real run of ``steps`` makes of ``source``, by default in this process."""
    checked = Options(**{"workers": 1, **options})
    return list(Result(*launch.run("check", steps, source, None, checked)))


def copies(pairs: Iterable[Pair]) -> list[Pair]:
    """Return a copy of each pair, made as it comes."""
    copier, copied = Copier(), []
    for pair in pairs:
        copied.append(copier.copy(pair))
        if copier.failed:
            raise DaskmrError(
                f"check has to copy each pair, and cannot copy {shorten(pair)}; "
                "use plain data, such as a list in place of a generator"
            )
    return copied


def _table(step: Step, pairs: Iterable[Pair]) -> dict[Any, Any]:
    table: dict[Any, list[Any]] = {}
    with blaming(step):
        for key, value in pairs:
            table.setdefault(groupable(key), []).append(value)
    return table


def arguments_of(step: Step, pairs: Iterable[Pair]) -> list[Pair]:
    """Return what ``step`` is called with, in order: copies of ``pairs``, or of their groups."""
    if not isinstance(step, GROUPING):
        return copies(pairs)
    table = _table(step, copies(pairs))
    order = getattr(step, "order", "seen" if isinstance(step, plan.Combine) else "hash")
    groups = [(original(k), table[k]) for k in (in_hash_order(table) if order == "hash" else table)]
    with blaming(step):
        if order not in ("hash", "seen"):
            groups.sort(key=lambda group: order(group[0]) if callable(order) else group[0])
        if isinstance(step, plan.Reduce) and step.sort_values:
            for _, values in groups:
                values.sort(key=step.sort_values if callable(step.sort_values) else None)
    return groups


def folded(step: plan.Aggregate, groups: Iterable[Pair]) -> Iterator[Pair]:
    """Fold each ``(key, lists of values)``, a list at a time, and merge the results."""

    def fold(key: Any, parts: list[list[Any]]) -> Iterator[Pair]:
        yield key, step.fold.conclude([step.fold.summarise(part) for part in parts])

    return call_each(step, fold, groups)


def calls(step: Step, arguments: Iterable[Pair]) -> Iterator[Iterable[Pair]]:
    """Lazily yield the pairs of each call. Those of a ``PerTask``'s hooks follow the others."""
    match step:
        case plan.Map(policy=policy) if policy:
            from daskmr.runtime.tries import each_tried

            yield from each_tried(step, arguments)
        case plan.Map(fn) | plan.Combine(fn) | plan.Reduce(fn):
            with blaming(step):
                hooks = fn.create() if isinstance(fn, plan.PerTask) else plan.Hooks(fn)
            opening = [copies(call_once(step, hooks.start))] if hooks.start else []
            yield from (call_each(step, hooks.fn, [each]) for each in arguments)
            yield from opening
            if hooks.finish:
                yield call_once(step, hooks.finish)
        case plan.Aggregate():
            yield from (folded(step, [(key, [values])]) for key, values in arguments)
        case plan.MapPartitions():
            yield call_once(step, step.fn, iter(arguments))
        case plan.Join():
            joiner = Joiner(step)
            yield joiner.joined(_table(step, arguments), _table(step, step.other))
            joiner.finish()
        case plan.Sort(by=by) | plan.Top(by=by):
            rank = (lambda pair: by(*pair)) if callable(by) else itemgetter(int(by == "value"))
            with blaming(step):
                in_order = sorted(arguments, key=rank, reverse=getattr(step, "reverse", True))
            yield in_order[: getattr(step, "n", None)]
        case plan.Barrier():
            yield arguments
        case _:
            yield by_engine([step], from_pairs(list(arguments)))


def run_calls(step: Step, arguments: list[Pair]) -> list[list[Pair]]:
    """Run ``step`` as one task, and return each call's pairs as they were when it yielded them."""
    with own_task():
        return list(map(copies, calls(step, arguments)))


def run_task(step: Step, arguments: list[Pair]) -> list[Pair]:
    """Run ``step`` as one task, and return all its pairs."""
    return list(chain.from_iterable(run_calls(step, arguments)))


def run_steps(steps: Iterable[Step], pairs: list[Pair]) -> list[Pair]:
    """Return what ``steps`` make of copies of ``pairs``, with one task for each step."""
    for step in steps:
        pairs = run_task(step, arguments_of(step, pairs))
    return pairs
