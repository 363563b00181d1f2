"""Running a task on a part of its partition, and letting it stop early."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from daskmr.core.context import TaskContext, current
from daskmr.core.parts import Stopping
from daskmr.plan import operators as ops
from daskmr.plan.dividing import may_be_slow, numbers_its_pairs
from daskmr.plan.stages import Stage
from daskmr.runtime.parts.gates import ShuffleGate, SourceGate
from daskmr.runtime.parts.lookout import looking_out
from daskmr.runtime.streams import Stream
from daskmr.shuffle.segments import Summary

_CALLS = ops.CallMapper | ops.CallReducer
_has_gil = getattr(sys, "_is_gil_enabled", lambda: True)


@contextmanager
def on_its_part(
    stage: Stage, stopping: Stopping | None, task: TaskContext, summary: Summary, began: float
) -> Iterator[None]:
    """Give ``task`` a gate if it needs one. Afterwards, narrow ``summary.part`` to what it did."""
    part, gate = summary.part, None
    stopping = None if part.is_exact or len(part.numbers) < 2 else stopping
    if stopping or part.start or part.stop is not None:
        kind = ShuffleGate if isinstance(stage.reader, ops.ReadShuffle) else SourceGate
        task.gate = gate = kind(part, task)
    with looking_out(stopping, gate, task, began) if stopping and gate else nullcontext():
        yield
    stop, batch_bytes = (gate.finish(), gate.batch_bytes) if gate else (None, 0)
    numbered = task.metrics.records_out if numbers_its_pairs(stage) else 0
    summary.part, summary.rest = (
        part.covered(stop, batch_bytes, numbered),
        gate.rest if gate else None,
    )


def before_the_gate(transforms: Sequence[ops.Operator[Any]]) -> int:
    """Return how many of the ``transforms`` come before the gate.

    A fold finishes many keys at a time, so the gate follows it if a mapper does.
    """
    match transforms:
        case [ops.MergeFolds(), ops.CallMapper(), *_] if current().gate:
            return 1
    return 0


def gated(stream: Stream, stage: Stage, following: ops.Operator[Any]) -> Stream:
    """Return the task's part of ``stream``, which goes to the operator ``following``."""
    if (gate := current().gate) is None:
        return stream
    # Compiled code and frames read ahead, and may go back over a batch.
    takes_rows = isinstance(following, _CALLS) or not stream.has_columns
    is_plain = not isinstance(stage.reader, ops.ReadColumns) and may_be_slow(stage)
    gate.cuts_batches = takes_rows and is_plain and _has_gil()
    return gate.stream(stream) if isinstance(gate, ShuffleGate) else stream
