"""Running a compiled ``map_partitions`` on stored pairs, as a reducer runs on one group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Nones, Tuples, from_values, stacked
from daskmr.columnar.compiler.callbacks import Compiled
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.shuffling.storing import weight_of
from daskmr.core.context import current
from daskmr.io.objects import BlockSplit
from daskmr.runtime.compiled.running import unsupported_on_error
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream

#: A longer partition would soon have too many turns for a loop within its loop.
_MOST_PAIRS = 2**20


def call(compiled: Compiled, attempt: Attempt) -> Stream | None:
    """Return the pairs for all of the task's input, or ``None`` if the real function must do it.

    The input is read apart from the task's stream, which is thus still whole for that function.
    """
    memory, progress = attempt.memory, current().progress
    expected = progress.records
    try:
        with unsupported_on_error():
            pairs = stacked(list(_stored(attempt)))
            group = Lists.of_lengths(pairs, np.array([len(pairs)]))
            outcome = Evaluator(compiled.routine(), memory.budget).run(lambda: Nones(1), group)
        require(not len(outcome.refused) and not outcome.deferred, outcome.reason)
    except Unsupported as error:
        memory.metrics.tallies.update(["partitions fell back", f"partitions fell back on {error}"])
        progress.records = expected
        return None
    memory.metrics.records_in += len(pairs)
    memory.metrics.counters.update(outcome.counters)
    memory.metrics.tallies["partitions compiled"] += 1
    return Stream([outcome.pairs] if outcome.pairs else [], has_columns=True)


def _stored(attempt: Attempt) -> Iterator[Column]:
    """Yield the task's pairs as tuples, for as long as all of them fit in memory."""
    memory, weight = attempt.memory, 0
    splits = cast("list[BlockSplit]", attempt.splits())
    require(sum(split.length for split in splits) <= _MOST_PAIRS, "too many pairs")
    for split in splits:
        for batch in split.batches(memory.batch_bytes):
            columns = batch.columns()
            pairs = Tuples(tuple(columns)) if columns else from_values(batch.records())
            weight += weight_of(pairs)
            require(weight <= memory.budget // 4, "too many pairs")
            yield pairs
