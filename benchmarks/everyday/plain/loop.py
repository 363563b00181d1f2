"""One process, which streams the records through the callbacks and groups them in a dict."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from heapq import nlargest
from typing import Any

from benchmarks.everyday.plain.sources import Listed
from benchmarks.everyday.plain.steps import Each, Join, Sort, Step, Top, joined, write
from benchmarks.jobs import Pairs


def started(figures: dict[str, float]) -> AbstractContextManager[None]:
    return nullcontext()


def through(pairs: Pairs, steps: Iterable[Step]) -> Pairs:
    for step in steps:
        if isinstance(step, Each):
            pairs = step.apply(pairs)
        elif isinstance(step, Sort):
            pairs = sorted(pairs, key=step.by, reverse=step.reverse)
        elif isinstance(step, Top):
            pairs = nlargest(step.n, pairs, key=step.by)
        elif isinstance(step, Join):
            pairs = joined(pairs, step.other.pairs(), step.how)
        else:
            pairs = step.finish(step.gather(pairs).items())
    return pairs


def run(source: Any, steps: Iterable[Step]) -> Listed:
    return Listed(list(through(source.pairs(), steps)))


def save(source: Any, steps: Iterable[Step], path: str) -> None:
    write(through(source.pairs(), steps), path)


def collect(held: Listed) -> Pairs:
    return held.items
