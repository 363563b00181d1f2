"""Running a compiled ``map_partitions`` on stored pairs, as a reducer runs on one group.

A task makes only one call, so it cannot change paths on the way, as it does for a mapper. Instead
the process keeps a ``PathChoice`` for the function, which serves its later tasks and jobs.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import Any, cast

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Nones, Tuples, from_values, sliced, stacked
from daskmr.columnar.compiler.evaluate import Evaluator, Outcome
from daskmr.columnar.shuffling.storing import weight_of
from daskmr.core.context import current, own_task
from daskmr.io.objects import BlockSplit
from daskmr.plan import operators as ops
from daskmr.runtime.calls import pairs_in
from daskmr.runtime.compiled.path_choice import (
    SAMPLE_ROWS,
    SAMPLE_SHARE,
    PathChoice,
    Timings,
    unsupported_on_error,
)
from daskmr.runtime.loops.running import quicker_once
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream

#: A longer partition would soon have too many turns for a loop within its loop.
_MOST_PAIRS = 2**20


@lru_cache(maxsize=64)
def _choice_for(code: object, magnitude: int) -> PathChoice:
    """Return what decides for the function with this ``code``, on partitions of about one size."""
    return PathChoice()


def call(operator: ops.CallOnPartition, attempt: Attempt) -> Stream | None:
    """Return the pairs for all of the task's input, or ``None`` if the real function must do it.

    The input is read apart from the task's stream, which is thus still whole for that function.
    """
    memory, progress, fn = attempt.memory, current().progress, operator.step.fn
    splits, expected = cast("list[BlockSplit]", attempt.splits()), progress.records
    length = sum(split.length for split in splits)
    choice = _choice_for(getattr(fn, "__code__", None), length.bit_length())
    if choice.steps_aside():
        choice.python.spent += length * choice.python.cost
        memory.metrics.tallies["partitions left to Python, which was quicker"] += 1
        return None
    try:
        with unsupported_on_error():
            require(length <= _MOST_PAIRS, "too many pairs")
            pairs = stacked(list(_stored(splits, attempt)))
            evaluator = Evaluator(operator.summary.routine(), memory.budget)
            started = perf_counter()
            outcome = _evaluated(evaluator, pairs)
            choice.compiled.note(perf_counter() - started, length)
    except Unsupported as error:
        memory.metrics.tallies.update(["partitions fell back", f"partitions fell back on {error}"])
        progress.records = expected
        return None
    if choice.wants_sample() or choice.is_beaten():
        _time_python(quicker_once(fn, attempt), evaluator, pairs, choice.python)
    memory.metrics.records_in += length
    memory.metrics.counters.update(outcome.counters)
    memory.metrics.tallies["partitions compiled"] += 1
    return Stream([outcome.pairs] if outcome.pairs else [], has_columns=True)


def _evaluated(evaluator: Evaluator, pairs: Column) -> Outcome:
    outcome = evaluator.run(lambda: Nones(1), Lists.of_lengths(pairs, np.array([len(pairs)])))
    require(not len(outcome.refused) and not outcome.deferred, outcome.reason)
    return outcome


def _time_python(fn: Any, evaluator: Evaluator, pairs: Column, timings: Timings) -> None:
    """Time the real function on the first of ``pairs``. What it gives and counts is dropped."""
    sample = sliced(pairs, 0, min(1 + len(pairs) // SAMPLE_SHARE, SAMPLE_ROWS))
    with suppress(Exception), own_task():
        # If compiled code can do all of this call, then the call has no effect that could be seen.
        _evaluated(evaluator, sample)
        for _ in range(2):  # The very first timing is left out.
            started = perf_counter()
            deque(pairs_in(fn(iter(sample.tolist()))), 0)
            timings.note(perf_counter() - started, len(sample))


def _stored(splits: list[BlockSplit], attempt: Attempt) -> Iterator[Column]:
    """Yield the task's pairs as tuples, for as long as all of them fit in memory."""
    memory, weight = attempt.memory, 0
    for split in splits:
        for batch in split.batches(memory.batch_bytes):
            columns = batch.columns()
            pairs = Tuples(tuple(columns)) if columns else from_values(batch.records())
            weight += weight_of(pairs)
            require(weight <= memory.share, "too many pairs")
            yield pairs
