"""Traces: a line for each pair that a step gives, as ``name: (key, value) -> (key, value)``.

A traced job is the same plan with wrapped callbacks, so a job that is not traced pays nothing.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, cast

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import TaskContext, current
from daskmr.core.equality import BadKey, groupable
from daskmr.core.metrics import JobMetrics, Observer, StageMetrics
from daskmr.core.records import Pair
from daskmr.engine.one_process import announce, in_one_process, one_at_a_time
from daskmr.errors import PlanError, shorten
from daskmr.memory.spilled import SpilledValues
from daskmr.options import Options
from daskmr.plan.steps import (
    Barrier,
    Callback,
    Combine,
    Hooks,
    Map,
    PerTask,
    Pipe,
    Reduce,
    Seed,
    Step,
)
from daskmr.runtime.calls import pairs_in

#: How many lines a task writes about one key in one step. A hot key would have millions.
LINES_FOR_A_KEY = 20


@lazy_dataclass
class _EveryKey:
    """Prints a step's lines as they happen, among whatever the callback prints itself."""

    name: str

    def call(self, fn: Callback, key: Any, value: Any) -> Iterator[Pair]:
        # The arguments are formatted first, since the callback may change them.
        given = repr((key, value))
        for pair in pairs_in(fn(key, value)):
            print(f"{self.name}: {given} -> {pair!r}")
            yield pair

    def see(self, key: Any, value: Any) -> Iterator[Pair]:
        print(f"{self.name}: ... -> {(key, value)!r}")
        yield key, value


class _ChosenKeys:
    """Leaves a step's lines about some keys in the task's notes, for the driver to print."""

    def __init__(self, name: str, position: int, keys: Iterable[Any]) -> None:
        self.name = name
        self._position = position
        self._keys = frozenset(keys)
        self._task: TaskContext | None = None
        self._lines: Counter[Any] = Counter()

    def call(self, fn: Callback, key: Any, value: Any) -> Iterator[Pair]:
        given = _brief(key, value) if self._is_chosen(key) else None
        pair = None
        for pair in pairs_in(fn(key, value)):
            if self._is_chosen(pair[0]):
                if self._has_room(pair[0]):
                    self._note(f"{given or _brief(key, value)} -> {_brief(*pair)}")
            elif given and self._has_room(key):
                self._note(f"{given} -> {_brief(*pair)}")
            yield pair
        if given and pair is None and self._has_room(key):
            self._note(f"{given} -> nothing")

    def see(self, key: Any, value: Any) -> Iterator[Pair]:
        if self._is_chosen(key) and self._has_room(key):
            self._note(f"... -> {_brief(key, value)}")
        yield key, value

    def _is_chosen(self, key: Any) -> bool:
        try:
            return groupable(key) in self._keys
        except BadKey:
            return False

    def _has_room(self, key: Any) -> bool:
        if self._task is not current():
            self._task = current()
            self._task.cleanup.callback(self._note_the_rest)
        self._lines[groupable(key)] += 1
        return self._lines[groupable(key)] <= LINES_FOR_A_KEY

    def _note_the_rest(self) -> None:
        for key, lines in self._lines.items():
            if lines > LINES_FOR_A_KEY:
                self._note(f"and {lines - LINES_FOR_A_KEY:,} more for {shorten(key)} in this task")
        self._lines.clear()

    def _note(self, text: str) -> None:
        current().metrics.notes.append((self._position, f"{self.name}: {text}"))


def _brief(key: Any, value: Any) -> str:
    return shorten((key, value.description() if isinstance(value, SpilledValues) else value))


class _NotePrinter(Observer):
    """Prints the notes of each stage when it ends: by step, and within a step in input order."""

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        tasks = sorted(stage.tasks, key=lambda task: task.origin)
        for _, line in sorted((note for task in tasks for note in task.notes), key=itemgetter(0)):
            print(line)

    def job_finished(self, job: JobMetrics) -> None:
        for stage in job.stages:
            if not stage.finished:
                self.stage_finished(job, stage)


def _traced_hooks(tracer: _EveryKey | _ChosenKeys, callback: PerTask) -> Hooks:
    def seen(hook: Any) -> Iterator[Pair]:
        for pair in pairs_in(hook()):
            yield from tracer.see(*pair)

    fn, start, finish, *_ = callback.create()
    return Hooks(
        partial(tracer.call, fn), start and partial(seen, start), finish and partial(seen, finish)
    )


def _traced_step(step: Step, position: int, keys: list[Any] | None) -> list[Step]:
    if isinstance(step, Barrier | Seed):
        return [step]
    has_function = isinstance(step, Map | Combine | Reduce) and step.role != "fold of"
    name = step.name if has_function else str(step)
    tracer = _EveryKey(name) if keys is None else _ChosenKeys(name, position, keys)
    if not isinstance(step, Map | Combine | Reduce):
        # No one call makes such a step's pairs, so they are shown as they come out.
        return [step, Map(tracer.see, name="trace", number=step.number)]
    if isinstance(step, Reduce) and step.if_stateful:
        [otherwise] = _traced_step(step.if_stateful, position, keys)
        step = replace(step, if_stateful=cast(Reduce, otherwise))
    if isinstance(step, Map) and step.policy:
        return [replace(step, policy=step.policy._replace(traced=tracer.call))]
    if isinstance(step.fn, PerTask):
        return [replace(step, fn=PerTask(partial(_traced_hooks, tracer, step.fn)))]
    return [replace(step, fn=partial(tracer.call, step.fn))]


def _chosen(trace: object) -> list[Any]:
    if not isinstance(trace, list | set | frozenset):
        raise PlanError(f"trace takes True or a list of keys; try trace=[{shorten(trace)}]")
    try:
        return list(map(groupable, trace))
    except BadKey as error:
        raise PlanError(f"trace cannot follow this key: {error}") from None


def keys_spelled(text: str) -> list[Any]:
    """Return the keys that a word on a command line may mean: itself, or a literal such as 7."""
    try:
        return [text, ast.literal_eval(text)]
    except (ValueError, SyntaxError, TypeError):
        return [text]


def traced(steps: Sequence[Step], options: Options) -> tuple[list[Step], Options, list[Observer]]:
    """Return the steps, the options and the observers that run a job with its ``trace``."""
    if any(isinstance(step, Pipe) for step in steps):
        raise PlanError(
            "a trace cannot follow lines through a program; to see some, run it with --limit"
        )
    keys: list[Any] | None = None
    observers: list[Observer] = []
    if options.trace is True:
        many = max(options.workers or 1, options.partitions or 1) > 1
        is_parallel = many or options.client is not None or options.dashboard
        if is_parallel and not options.front_end.reason:
            announce("it traces every call; a trace of chosen keys runs in parallel")
        options.front_end.reason, options.front_end.is_told = "it is traced", True
        steps, options = one_at_a_time(steps), in_one_process(options)
    else:
        keys, options = _chosen(options.trace), replace(options, compile=False)
        observers.append(_NotePrinter())
    parts = (_traced_step(step, position, keys) for position, step in enumerate(steps, 1))
    return [step for part in parts for step in part], options, observers
