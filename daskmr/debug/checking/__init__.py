"""``Job.check``: finding, on a sample, the mistakes that make an answer depend on the run.

The callbacks run in two spare processes with different hash seeds. So they leave the caller's
variables alone, and a dependence on ``hash()`` shows. The first process takes the sample through
the job, and tries each step with the probes of ``probes.py``. The second repeats every call.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from itertools import chain
from typing import Any

from daskmr.core.records import Pair, Source
from daskmr.debug.checking.comparing import Answer
from daskmr.debug.checking.executor import GROUPING, arguments_of, by_engine, run_calls, run_steps
from daskmr.debug.checking.probes import HASH_SEED, Mismatch, PickledJob, Probe, has_hooks
from daskmr.debug.replay import attach_callback
from daskmr.engine.local import pool, processes, worker
from daskmr.errors import CheckError, JobError, PlanError, shorten
from daskmr.io.objects import Input, Items, from_pairs, inputs_in
from daskmr.plan.operators import Operator
from daskmr.plan.stages import Stage, validate
from daskmr.plan.steps import Barrier, Join, Pipe, Step
from daskmr.serialize import dump_code, dump_data
from daskmr.serialize.settings.script import Script

#: How many records of a join's other source are read, so that the sample finds some matches.
_JOINED = 200_000
_SHRINKING_SECONDS = 5

_spares: list[processes.ChildProcess] = []
_lock = threading.Lock()


class Summary(str):
    """What a check that passed has tried. A prompt or a notebook shows it as lines."""

    def __repr__(self) -> str:
        return str(self)


def check(steps: Sequence[Step], sample: Input, limit: int) -> str:
    """Do ``Job.check``."""
    # This loads Dask, which the spare processes do without.
    from daskmr.engine.runner import pickled

    validate(steps, complete=True)
    if any(isinstance(step, Pipe) for step in steps):
        raise PlanError(
            "check cannot look into a program; compare the output of runs with --partitions 1 and 5"
        )
    with _lock:
        if not _spares or not all(map(pool.is_usable, _spares)):
            processes.close(_spares)
            _spares[:] = [pool.new_worker(PYTHONHASHSEED=seed) for seed in "12"]
    pairs = by_engine((), sample, limit=limit)
    if not pairs:
        raise PlanError("the sample has no records, so there is nothing to check the job on")
    steps = list(map(_with_its_data, steps))
    # As a run would, this names whatever cannot be sent to a worker.
    pickled(Stage(0, tuple(map(Operator, steps))))
    job = PickledJob(list(map(dump_code, steps)), dump_code(steps))
    try:
        summary, outputs = _in_spare(0, _probe_all, job, dump_data(pairs))
        _in_spare(1, _repeat_all, job, outputs)
        return Summary(summary)
    except JobError as error:
        failure = error
    # A real run of the sample can name the file and the line.
    rerun = [replace(s, other=from_pairs(s.other)) if isinstance(s, Join) else s for s in steps]
    again = sample if isinstance(sample, Source) else from_pairs(pairs)
    try:
        by_engine(rerun, again, limit=limit, workers=2)
    except JobError as error:
        failure = error
    attach_callback(failure, steps)
    raise failure


def _with_its_data(step: Step) -> Step:
    if not isinstance(step, Join):
        return step
    # An iterator that is read to its end is kept for the run that follows the check.
    limit = None if any(isinstance(one, Items) for one in inputs_in(step.other)) else _JOINED
    return replace(step, other=by_engine((), step.other, limit=limit)[:_JOINED])


def _in_spare(number: int, *call: Any) -> Any:
    with _lock:
        try:
            return _spares[number].call(worker.call, Script.here(local=True), _quietly, *call)
        except processes.ProcessDied:
            raise JobError("the process that ran the sample died") from None


def _quietly(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Call ``fn`` in a spare process, and drop what the callbacks print in their many runs."""
    with (
        open(os.devnull, "w", errors="replace") as nowhere,
        redirect_stdout(nowhere),
        redirect_stderr(nowhere),
    ):
        os.dup2(nowhere.fileno(), 1)
        return fn(*arguments)


def _probe_all(job: PickledJob, sample: bytes) -> tuple[str, bytes]:
    """Raise the first fault. If there is none, return a summary and each step's data."""
    steps, inputs, outputs = job.steps(), job.inputs, []
    inputs.append(pickle.loads(sample))
    for at, step in enumerate(steps):
        _apply(job.probes_of_calls(at), step, inputs[at])
        try:
            outputs.append(run_calls(step, arguments_of(step, inputs[at])))
        except JobError:
            # A reducer may fail only because of what its combiner gave it.
            if at and steps[at - 1].role == "combine":
                _apply(job.probes_with_later_steps(at - 1), steps[at - 1], inputs[at - 1])
            raise
        inputs.append(list(chain.from_iterable(outputs[at])))
    for at in reversed(range(len(steps))):
        _apply(job.probes_with_later_steps(at), steps[at], inputs[at])
    tried = (_summary(s, pairs) for s, pairs in zip(steps, inputs) if not isinstance(s, Barrier))
    return "\n".join(tried), dump_data(list(zip(inputs, outputs)))


def _repeat_all(job: PickledJob, data: bytes) -> None:
    """Raise a fault if any call gives here what it did not give in ``_probe_all``."""
    for at, (step, (pairs, there)) in enumerate(zip(job.steps(), pickle.loads(data))):
        here, arguments = run_calls(step, arguments_of(step, pairs)), arguments_of(step, pairs)
        mismatches = []
        for number, calls in enumerate(zip(there, here)):
            one = Answer("in one process", list, calls[0])
            other = Answer("in another", list, calls[1])
            if not one.agrees_with(other):
                given = [arguments[number]] if len(here) >= len(arguments) > number else pairs
                mismatches.append(Mismatch(given, one, other))
        if mismatches:
            # An MRJob's protocol may spell one set in two ways, so only its final answer counts.
            stop = None if any(map(has_hooks, job.steps())) else at
            one, other = (
                Answer("", run_steps, job.steps(at + 1, stop), list(chain.from_iterable(calls)))
                for calls in (there, here)
            )
            if not one.agrees_with(other):
                raise _error(step, HASH_SEED, *min(mismatches, key=lambda m: len(repr(m.pairs))))


def _apply(probes: Iterable[tuple[str, Probe]], step: Step, pairs: list[Pair]) -> None:
    for fault, probe in probes:
        if mismatch := probe(pairs):
            fewest, one, other = _shrunk(mismatch, probe)
            raise _error(step, fault, arguments_of(step, fewest), one, other)


def _shrunk(mismatch: Mismatch, probe: Probe) -> Mismatch:
    """Drop ever shorter runs of the pairs, for as long as ``probe`` still finds a mismatch."""
    deadline, width = time.monotonic() + _SHRINKING_SECONDS, len(mismatch.pairs) // 2
    while width:
        start, before = 0, len(mismatch.pairs)
        while start < len(mismatch.pairs) and time.monotonic() < deadline:
            fewer = mismatch.pairs[:start] + mismatch.pairs[start + width :]
            if fewer and (smaller := probe(fewer)):
                mismatch = smaller
            else:
                start += width
        # Single pairs are tried again until none can be dropped.
        width = min(width, len(mismatch.pairs)) // 2 or int(len(mismatch.pairs) < before)
    return mismatch


def _error(step: Step, fault: str, arguments: list[Pair], *answers: Answer) -> CheckError:
    problem, advice = fault.split("\n")
    lines = [f"step {step.number} ({step.role} {step.name!r}) {problem}"]
    lines.append(f"  given: {_listed(arguments)}")
    lines += [f"  {answer.how}: {answer.failure or _listed(answer.pairs)}" for answer in answers]
    return CheckError("\n".join([*lines, advice]))


def _listed(pairs: list[Pair]) -> str:
    more = f", and {len(pairs) - 8:,} more" if len(pairs) > 8 else ""
    return ", ".join(map(shorten, pairs[:8])) + more or "nothing"


def _summary(step: Step, pairs: list[Pair]) -> str:
    if not pairs:
        return f"step {step.number} ({step}) was not tried: no pair reached it"
    line = f"step {step.number} ({step}) passed on {len(pairs):,} pairs"
    if isinstance(step, GROUPING):
        most = max(len(values) for _, values in arguments_of(step, pairs))
        line += f", up to {most:,} for one key"
        if most < 3 and step.role != "reduce":
            line += "; a fair test needs a key with 3 or more"
    return line
