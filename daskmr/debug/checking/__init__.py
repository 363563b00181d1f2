"""``Job.check``: finding, on a sample, the mistakes that make an answer depend on the run.

The callbacks run in two spare processes with different hash seeds. So they leave the caller's
variables alone, and a dependence on ``hash()`` shows.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from daskmr.core.records import Pair, Source
from daskmr.debug.checking.examination import Papers, examine, examine_again, quietly
from daskmr.debug.checking.rehearsal import by_engine
from daskmr.debug.replay import attach_callback
from daskmr.engine.local import pool, processes, worker
from daskmr.errors import JobError, PlanError
from daskmr.io.sources.coerce import Input
from daskmr.io.sources.memory import Items, from_pairs
from daskmr.plan.operators import Operator
from daskmr.plan.stages import Stage, validate
from daskmr.plan.steps import Join, Step
from daskmr.serialize import dump_code, dump_data
from daskmr.serialize.settings.script import Script

#: How many records of a join's other source are read, so that the sample finds some matches.
_JOINED = 200_000

_spares: list[processes.Process] = []
_lock = threading.Lock()


class Summary(str):
    """What a check that passed has tried. A prompt or a notebook shows it as lines."""

    def __repr__(self) -> str:
        return str(self)


def check(steps: Sequence[Step], sample: Input, limit: int) -> str:
    """Do ``Job.check``."""
    validate(steps, complete=True)
    with _lock:
        if not _spares or not all(spare.is_ready() for spare in _spares):
            processes.close(_spares)
            _spares[:] = [pool.new_worker(PYTHONHASHSEED=seed) for seed in "12"]
    pairs = by_engine((), sample, limit=limit)
    if not pairs:
        raise PlanError("the sample has no records, so there is nothing to check the job on")
    try:
        return _examined(list(map(_with_its_data, steps)), pairs, sample, limit)
    except JobError as error:
        attach_callback(error, steps)
        raise


def _examined(steps: list[Step], pairs: list[Pair], sample: Input, limit: int) -> str:
    from daskmr.engine.runner import pickled

    # As a run would, this names whatever cannot be sent to a worker.
    pickled(Stage(0, tuple(map(Operator, steps))))
    papers = Papers(list(map(dump_code, steps)), dump_code(steps), dump_data(pairs))
    try:
        summary, transcript = _in_spare(0, examine, papers)
        _in_spare(1, examine_again, papers, transcript)
    except JobError as error:
        failure = error
    else:
        return Summary(summary)
    # A real run of the sample can name the file and the line.
    rerun = [replace(s, other=from_pairs(s.other)) if isinstance(s, Join) else s for s in steps]
    again = sample if isinstance(sample, Source) else from_pairs(pairs)
    by_engine(rerun, again, limit=limit, workers=2)
    raise failure


def _with_its_data(step: Step) -> Step:
    if not isinstance(step, Join):
        return step
    # An iterator that is read to its end is kept for the run that follows the check.
    limit = None if isinstance(step.other, Items) else _JOINED
    return replace(step, other=by_engine((), step.other, limit=limit)[:_JOINED])


def _in_spare(number: int, fn: Callable[..., Any], *arguments: Any) -> Any:
    with _lock:
        try:
            script = Script.here(local=True)
            return _spares[number].call(worker.call, script, quietly, fn, *arguments)
        except processes.ProcessDied:
            raise JobError("the process that ran the sample died") from None
