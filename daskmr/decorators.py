"""``MapReduceTask``: a job written with decorators, which can print each step and can loop.

A task is a tree of sections. It runs as a series of jobs, each fed with the ``Result`` of the one
before, because a loop or a discarded section needs the data at the point where it stands.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeVar, Unpack, overload

from daskmr.core.context import current
from daskmr.core.metrics import JobMetrics
from daskmr.core.records import Pair
from daskmr.errors import PlanError, shorten
from daskmr.job import Job, checked_name, input_of, policy_of
from daskmr.notebooks import Definition, place
from daskmr.options import SAMPLE, CallOptions, FrontEndOptions, Options, RunOptions
from daskmr.plan.stages import validate
from daskmr.plan.steps import Callback, Combine, Map, Reduce
from daskmr.result import Result

F = TypeVar("F", bound=Callable[[Any, Any], Any])

_NAME = "task"
#: A loop may never settle on a sample, so ``check`` leaves it after this many rounds.
_CHECKED_ROUNDS = 2


class _Written(NamedTuple):
    step: Map | Combine | Reduce
    verbose: bool
    definition: Definition


class _SubJob(NamedTuple):
    """Consecutive steps that run as one job."""

    job: Job
    verbose: bool = False


class _Decorator:
    """Adds a step of one kind to a section, whether it is used bare or called."""

    def __init__(self, add: Callable[[Callback, bool | None, CallOptions], None]) -> None:
        self._add = add

    @overload
    def __call__(
        self, fn: F, /, *, verbose: bool | None = None, **options: Unpack[CallOptions]
    ) -> F: ...
    @overload
    def __call__(
        self, /, *, verbose: bool | None = None, **options: Unpack[CallOptions]
    ) -> Callable[[F], F]: ...
    def __call__(
        self, fn: Any = None, /, *, verbose: bool | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        if fn is None:
            return partial(self, verbose=verbose, **options)
        self._add(fn, verbose, options)
        return fn


class Section:
    """Steps in the order in which they were written: a task, a loop or a discarded branch.

    Attributes:
        map: adds ``fn(key, value)``, which yields pairs. It takes the options of ``Job.map``.
        combine: adds ``fn(key, values)`` ahead of a reduce, as ``Job.combine`` does.
        reduce: adds ``fn(key, values)``, with a list of values and keys in first-seen order.
    """

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self._placed: list[_Written | Section] = []
        self._added: list[_Written | Section] = []
        self.map = _Decorator(partial(self._add, Map))
        self.combine = _Decorator(partial(self._add, Combine))
        self.reduce = _Decorator(partial(self._add, Reduce))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    @property
    def _parts(self) -> list[_Written | Section]:
        # A section is added before its steps are, so only now is it known what it replaces.
        while self._added:
            place(self._placed, self._added.pop(0), _definitions)
        return self._placed

    def _add(
        self,
        kind: type[Map | Combine | Reduce],
        fn: Callback,
        verbose: bool | None,
        options: CallOptions,
    ) -> None:
        name = checked_name(kind.role, fn, "key", "value" if kind is Map else "values")
        step = kind(fn, name=name)
        if isinstance(step, Map):
            step = replace(step, policy=policy_of(fn, options))
        elif options:
            raise PlanError(f"{kind.role} has no option {next(iter(options))!r}")
        if isinstance(step, Reduce):
            step = replace(step, order="seen")
        verbose = self.verbose if verbose is None else verbose
        self._added.append(_Written(step, verbose, Definition.of(step, fn)))

    def repeated(self, times: int = -1) -> Loop:
        """Add a loop of ``times`` rounds. If that is negative, it runs until it is stopped."""
        if not isinstance(times, int):
            raise PlanError(f"repeated takes a whole number of times, got {shorten(times)}")
        loop = Loop(self.verbose, times)
        self._added.append(loop)
        return loop

    def discarded(self, verbose: bool | None = None) -> Section:
        """Add steps that see the data at this point, and whose output is thrown away."""
        section = Section(self.verbose if verbose is None else verbose)
        self._added.append(section)
        return section

    def _written(self) -> Iterator[_Written]:
        for part in self._parts:
            yield from part._written() if isinstance(part, Section) else [part]

    def _outline(self) -> list[Any]:
        return [p._outline() if isinstance(p, Section) else p.step.number for p in self._parts]

    def _prepare(self, numbers: Iterator[int]) -> None:
        """Number the steps, and refuse a section that cannot run."""
        steps = []
        for index, part in enumerate(self._parts):
            if isinstance(part, _Written):
                steps.append(replace(part.step, number=next(numbers)))
                self._parts[index] = part._replace(step=steps[-1])
                continue
            if isinstance(part, Loop) and part.times < 0 and not any(part._written()):
                raise PlanError("a loop with no steps would never end; add them with its own map")
            validate(steps, complete=True)
            steps = []
            part._prepare(numbers)
        validate(steps, complete=True)

    def _jobs(self) -> list[_SubJob | Section]:
        """Join consecutive steps into jobs. A combiner always joins its reduce."""
        # Any step of a loop may call stop(), so each one's input has to be kept.
        singly = isinstance(self, Loop)
        found: list[_SubJob | Section] = []
        for part in self._parts:
            if isinstance(part, Section):
                found.append(part)
                continue
            job, last = Job(_NAME), found[-1] if found else None
            if isinstance(last, _SubJob) and (
                isinstance(last.job.steps[-1], Combine)
                or (not singly and last.verbose == part.verbose)
            ):
                job = last.job
                found.pop()
            found.append(_SubJob(job.then(part.step), part.verbose))
        return found


def _definitions(part: _Written | Section) -> list[Definition]:
    return [each.definition for each in (part._written() if isinstance(part, Section) else [part])]


class Loop(Section):
    """Steps that run again on their own output.

    Attributes:
        remaining: ``times`` in the first round, and one less in each that follows.
    """

    def __init__(self, verbose: bool, times: int) -> None:
        super().__init__(verbose)
        self.times = self.remaining = times
        self._signal = "stops of a loop"

    def _prepare(self, numbers: Iterator[int]) -> None:
        super()._prepare(numbers)
        # This is the same in every process, as a checkpoint needs, and is no other loop's.
        self._signal = f"stops of the loop {self._outline()}"

    def stop(self) -> None:
        """In a callback: end the loop, with the data as it entered the present step.

        The step itself still runs to its end.
        """
        current().metrics.tallies[self._signal] += 1

    def __getstate__(self) -> dict[str, Any]:
        # A callback that names its loop must not drag all the other callbacks to the workers.
        return {name: getattr(self, name) for name in ("times", "remaining", "_signal")}


@dataclass(eq=False)
class _Stopped(Exception):
    """Leaves ``loop``, whose output is then ``data``."""

    loop: Loop
    data: object


@dataclass
class _Run:
    """One call of a task: its options, and the metrics of the jobs that it has run so far."""

    options: RunOptions
    #: If the task is being checked, how many records to use, and what has passed so far.
    check_limit: int | None = None
    passed: list[str] = field(default_factory=list)
    done: list[JobMetrics] = field(default_factory=list)

    def whole(self, task: Section, source: object) -> Result:
        parts, last = task._jobs(), _SubJob(Job(_NAME))
        if parts and isinstance(parts[-1], _SubJob):
            last, parts = parts[-1], parts[:-1]
        result = self._launch(last, self._through(parts, source, []), is_last=True)
        stages = [stage for metrics in self.done for stage in metrics.stages]
        for number, stage in enumerate(stages, 1):
            stage.number = number
        result.figures.stages, result.figures.started = stages, self.done[0].started
        result.figures.source = self.done[0].source
        return result

    def _through(self, parts: list[_SubJob | Section], data: object, loops: list[Loop]) -> object:
        """Return what ``parts`` make of ``data``, inside the given ``loops``."""
        for part in parts:
            if isinstance(part, _SubJob):
                result = self._launch(part, data)
                for loop in loops:
                    if sum(task.tallies.pop(loop._signal, 0) for task in result.figures.tasks()):
                        raise _Stopped(loop, data)
                data = result
                continue
            if not self.done:
                # The source is needed more than once, and may be a generator.
                data = self._launch(_SubJob(Job(_NAME)), data)
            if isinstance(part, Loop):
                data = self._repeat(part, data, [*loops, part])
                continue
            try:
                self._through(part._jobs(), data, loops)
            except _Stopped as stopped:
                stopped.data = data
                raise
        return data

    def _repeat(self, loop: Loop, data: object, loops: list[Loop]) -> object:
        parts, loop.remaining = loop._jobs(), loop.times
        try:
            while loop.remaining:
                data = self._through(parts, data, loops)
                loop.remaining -= 1
                if self.check_limit and loop.times - loop.remaining == _CHECKED_ROUNDS:
                    break
        except _Stopped as stopped:
            if stopped.loop is not loop:
                raise
            return stopped.data
        return data

    def _launch(self, part: _SubJob, data: object, *, is_last: bool = False) -> Result:
        job, options = part.job, self.options.copy()
        if self.check_limit is not None and job.steps:
            from daskmr.debug.checking import check

            self.passed.append(check(job.steps, input_of(data), self.check_limit))
        elif part.verbose:
            options.setdefault("trace", True)
        if not job.steps and options.get("workers") is options.get("client") is None:
            # Moving a list or a generator into blocks is no reason to start any workers.
            options |= {"workers": 1} if isinstance(data, list | Iterator) else {}
        if not is_last:
            options["output"] = None
        options["front_end"].jobs_before = len(self.done)
        result = job.run(data, **options)
        self.done.append(result.figures)
        self.options["limit"] = None
        # A count is for all the jobs together, and a share is of each one's own records.
        if isinstance(allowed := options.get("skip_errors", 0), Integral):
            self.options["skip_errors"] = left = allowed - result.figures.skipped()
            self.options["rejects"] = options.get("rejects") if left else None
        return result


def _as_in_one_process(options: RunOptions) -> RunOptions:
    """Have all the jobs of one call treat shared variables as a script expects."""
    return options | {"front_end": FrontEndOptions(script_reads=True, stepwise=True)}


class MapReduceTask(Section):
    """A job whose steps are added by decorators, and which is run by calling it.

    >>> t = MapReduceTask()
    >>> @t.map
    ... def parity(index, number):
    ...     yield number % 2, number
    >>> t([7])
    parity: (0, 7) -> (1, 7)
    [(1, 7)]

    With ``verbose`` it runs in this process, a step at a time, and prints each pair. Without, it
    runs in parallel and gives the same pairs in the same order. ``options`` are those of
    ``Job.run``, and a call may override them.

    In a notebook, a cell that runs again replaces the steps of the same names that it added before.
    """

    def __init__(
        self, verbose: bool = True, lazy: bool = False, **options: Unpack[RunOptions]
    ) -> None:
        super().__init__(verbose)
        Options.of(options)
        self.lazy = lazy
        self._options = options

    def __repr__(self) -> str:
        steps = " -> ".join(str(part.step) for part in self._written())
        return f"<MapReduceTask: {steps or 'no steps'}>"

    def __call__(self, source: object, **options: Unpack[RunOptions]) -> Any:
        """Return the pairs as a list or, if ``lazy``, as a generator that runs when it is read.

        With ``output=``, which is for more pairs than a list should hold, return the ``Result``.
        """
        if (self._options | options).get("output") is not None:
            if self.lazy:
                raise PlanError("a lazy task writes nothing until it is read; use run(output=...)")
            return self.run(source, **options)

        def pairs() -> Iterator[Pair]:
            yield from self.run(source, **options)

        return pairs() if self.lazy else list(self.run(source, **options))

    eval = __call__

    def run(self, source: object, **options: Unpack[RunOptions]) -> Result:
        """Run at once, and return the ``Result``, whose counters cover every round of a loop."""
        options = self._options | options
        Options.of(options)
        self._prepare(itertools.count(1))
        if all(part.verbose for part in self._written()):
            options.setdefault("trace", True)
        options = _as_in_one_process(options)
        if (rejects := options.get("rejects")) is None:
            return _Run(options).whole(self, source)
        from daskmr.io.rejects import shared_rejects

        with shared_rejects(rejects, options.get("output")) as shared:
            return _Run(options | {"rejects": shared}).whole(self, source)

    def to_job(self) -> Job:
        """Return the steps as a native ``Job``, with that API's rules for shared variables."""
        if any(isinstance(part, Section) for part in self._parts):
            raise PlanError("a task with repeated() or discarded() is several jobs, not one")
        steps = (replace(part.step, number=n) for n, part in enumerate(self._written(), 1))
        return Job(_NAME, tuple(steps))

    def explain(self, source: object = None, **options: Unpack[RunOptions]) -> None:
        """Print the stages of each job that the task runs when it is not verbose."""
        self._prepare(itertools.count(1))
        _explain(self, source, _as_in_one_process(self._options | options))

    def check(self, sample: object, *, limit: int = SAMPLE) -> str:
        """Test the steps as ``Job.check`` does, those of a loop in its first two rounds."""
        from daskmr.debug.checking import Summary

        self._prepare(itertools.count(1))
        run = _Run(_as_in_one_process({"progress": False}), check_limit=limit)
        run.whole(self, Job(_NAME).run(sample, limit=limit, workers=1))
        return Summary("\n".join(run.passed))


def _explain(section: Section, source: object, options: RunOptions) -> None:
    for part in section._jobs():
        if isinstance(part, _SubJob):
            part.job.explain(source, **options)
        else:
            print("in each round of a loop:" if isinstance(part, Loop) else "to be discarded:")
            _explain(part, None, options)
            print("end of the loop" if isinstance(part, Loop) else "end of the discarded steps")
        source = None
