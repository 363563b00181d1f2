"""The native API: a job, built a step at a time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack, cast, get_args, overload

from daskmr import agg, plan
from daskmr.agg import Aggregator, as_aggregator
from daskmr.core.generics import K2, V2, AnyPair, AnySource, By, K, OfPair, Pairs, V
from daskmr.core.metrics import Observer
from daskmr.debug.replay import attach_callback
from daskmr.engine import launch
from daskmr.errors import JobError, PlanError, shorten
from daskmr.io.objects import Input, Inputs, Items, as_input, inputs_in, union_of
from daskmr.monitor.observers import observers_for
from daskmr.options import SAMPLE, CallOptions, Options, RunOptions
from daskmr.plan.stages import validate
from daskmr.plan.steps import FILTERING_JOINS, How, Step, first_join
from daskmr.result import Result

if TYPE_CHECKING:
    from dask.bag.core import Bag

    from daskmr.agg.hyperloglog import ApproxDistinct
    from daskmr.plan.policies import CallPolicy


def name_of(fn: object) -> str:
    """Return the name under which a step shows its function."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def _runs(fn: object, *kinds: Callable[[object], bool]) -> bool:
    """Tell whether calling ``fn`` runs a function of one of these ``kinds``."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return any(is_kind(each) for is_kind in kinds for each in (fn, type(fn).__call__))


def _is_async(fn: object) -> bool:
    return _runs(fn, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def policy_of(fn: object, options: CallOptions) -> CallPolicy | None:
    """Return how the mapper ``fn`` must be called, or None if plain calls will do."""
    if not options and not _is_async(fn):
        return None
    from daskmr.plan.policies import policy_for

    return policy_for(_is_async(fn), options)


def checked_name(role: str, fn: object, *parameters: str) -> str:
    """Return the name of ``fn``, having made sure that it can be called with ``parameters``."""
    usage = f"{role} takes a function of ({', '.join(parameters)})"
    if isinstance(fn, Aggregator):
        raise PlanError(f"{usage}; for {fn!r}, use fold")
    if not callable(fn):
        raise PlanError(f"{usage}, got {shorten(fn)}")
    if role != "map" and _is_async(fn):
        raise PlanError(f"{usage} that is not async, got {name_of(fn)}; only a mapper may be")
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except ValueError:
        # Some built-in functions do not say what they take.
        return name_of(fn)
    try:
        signature.bind(*parameters)
    except TypeError:
        raise PlanError(f"{usage}, got {name_of(fn)}{signature}") from None
    return name_of(fn)


def _by_name(role: str, by: object) -> str:
    if not isinstance(by, str):
        return f"by {checked_name(f'the by= of {role}', by, 'key', 'value')}"
    if by not in ("key", "value"):
        raise PlanError(f'{role} takes by="key", by="value" or a function, got {by!r}')
    return f"by {by}"


def input_of(source: object, joined: bool = False) -> Input:
    """Return ``source`` as the engine takes it. ``joined`` says that its keys go to a join."""
    given = source.source if isinstance(source, Result) else as_input(source)
    if joined and isinstance(given, Inputs):
        return union_of(input_of(one, joined) for one in given.inputs)
    is_numbered = isinstance(given, Items) and given.numbered
    return replace(given, joined=True) if joined and is_numbered else given  # type: ignore[type-var]


def union(*sources: object) -> Input:
    """Return a source of the pairs of all ``sources``, in that order. Repeated pairs stay.

    Each may be of any kind that ``run`` takes, and has the keys that it would have alone.

    >>> list(Job().run(union({"a": 1}, ["x", "y"])))
    [('a', 1), (0, 'x'), (1, 'y')]
    """
    if not sources:
        raise PlanError("union takes at least one source")
    for each in sources:
        if isinstance(each, list | tuple) and each and isinstance(each[0], Input | Result):
            raise PlanError("union takes sources and not a list of them; try union(*sources)")
    return union_of(map(input_of, sources))


@dataclass(frozen=True, repr=False)
class Job(Generic[K, V]):
    """A chain of steps over ``(key, value)`` pairs. It holds no input, and never changes.

    A callback yields pairs, or returns a list or an iterator of them, or returns ``None``.
    ``return key, value`` is refused: a tuple of two could be one pair or two.

    A callback runs on a copy of what it captures, and may get a record more than once. If its
    answer rests on changes to that copy, the job runs in one process, and a cluster refuses it.

    ``Job[K, V]`` is a job that gives pairs of those types.

    >>> def by_length(index, word):
    ...     yield len(word), word
    >>> def joined(length, words):
    ...     yield length, "+".join(words)
    >>> list(Job().map(by_length).reduce(joined).sort().run(["to", "be", "that"]))
    [(2, 'to+be'), (4, 'that')]
    """

    name: str = "job"
    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise PlanError(
                f"Job takes a name, got {shorten(self.name)}; the input goes to run(), as in "
                "Job().map(fn).run(source)"
            )

    def __repr__(self) -> str:
        return f"<Job {self.name!r}: {' -> '.join(map(str, self.steps)) or 'no steps'}>"

    def _repr_html_(self) -> str:
        from daskmr.monitor.pages import render

        return render("notebook_job", job=self)

    def then(self, step: Job[K2, V2] | Step) -> Job[K2, V2] | Any:
        """Return a job with this one's name and steps, and then the steps of the job ``step``.

        A front end passes a single step from ``daskmr.plan``.
        """
        if isinstance(step, Step):
            return self._with(step)
        if not isinstance(step, Job):
            hint = "; for a function, use map or reduce" if callable(step) else ""
            raise PlanError(f"then takes a Job, got {shorten(step)}{hint}")
        # The steps follow on in number. Those that shared a number still do.
        taken = max((earlier.number for earlier in self.steps), default=0)
        later = (replace(each, number=taken + each.number) for each in step.steps)
        return functools.reduce(Job._with, later, self)

    def _with(self, step: Step) -> Job:
        taken = max((earlier.number for earlier in self.steps), default=0)
        steps = (*self.steps, step if step.number else replace(step, number=taken + 1))
        validate(steps, complete=False)
        return replace(self, steps=steps)

    def map(
        self,
        fn: OfPair[K, V, Pairs[K2, V2] | Awaitable[Pairs[K2, V2]] | AsyncIterable[AnyPair[K2, V2]]],
        **options: Unpack[CallOptions],
    ) -> Job[K2, V2] | Any:
        """Call ``fn(key, value)`` on each pair. It may be ``async``.

        Args:
            retries: how many more tries a record gets if its call fails, each after a random wait
                that grows. A try that fails leaves no pair and no count.
            timeout: the seconds after which a call is stopped, and fails with ``TimeoutError``.
            concurrency: how many calls each task has in flight, in threads unless ``fn`` is
                ``async``. The default is 1, or 16 if it is. The pairs keep their order.
        """
        name, policy = checked_name("map", fn, "key", "value"), policy_of(fn, options)
        return self._with(plan.Map(cast(Any, fn), policy=policy, name=name))

    def filter(self, fn: OfPair[K, V, object]) -> Job[K, V]:
        """Keep the pairs for which ``fn(key, value)`` is true, in their order."""
        from daskmr.plan.composed import Filter

        name = checked_name("filter", fn, "key", "value")
        if _runs(fn, inspect.isgeneratorfunction):
            raise PlanError(
                f"filter takes a function that returns True or False; {name} yields, so use map"
            )
        return self._with(Filter.by(fn, name))

    def map_partitions(self, fn: Callable[[Any], Pairs[K2, V2]]) -> Job[K2, V2] | Any:
        """Call ``fn(pairs)`` once a task, with an iterator: the place to open a connection."""
        return self._with(plan.MapPartitions(fn, name=checked_name("map_partitions", fn, "pairs")))

    def map_batches(self, fn: Callable[[Any], Any]) -> Job:
        """Call ``fn(frame)`` on pandas DataFrames of records; it returns ``(keys, values)``.

        Each of the two is a column or a scalar.
        """
        return self._with(plan.MapBatches(fn, name=checked_name("map_batches", fn, "frame")))

    def combine(self, fn: OfPair[K, list[V], Pairs[K2, V2]]) -> Job[K2, V2] | Any:
        """Call ``fn(key, values)`` before the shuffle of the ``reduce`` that follows.

        It gets some of a key's values, and may run any number of times or not at all, so the
        reducer must give the same answer either way. ``check`` tests that.
        """
        return self._with(plan.Combine(fn, name=checked_name("combine", fn, "key", "values")))

    def reduce(
        self,
        fn: OfPair[K, list[V], Pairs[K2, V2]],
        *,
        sort_values: bool | Callable[[Any], Any] = False,
    ) -> Job[K2, V2] | Any:
        """Call ``fn(key, values)`` once for each key.

        ``values`` is a sequence in input order, or sorted if ``sort_values`` is ``True`` or a key
        function. If it does not fit in memory it is read from disk, and lacks ``sort``, ``append``
        and the like. Keys come in an order that looks arbitrary but depends only on the keys.
        """
        if not isinstance(sort_values, bool):
            checked_name("sort_values", sort_values, "value")
        name = checked_name("reduce", fn, "key", "values")
        return self._with(plan.Reduce(fn, sort_values, name=name))

    @overload
    def fold(self, aggregate: agg.Count | ApproxDistinct) -> Job[K, int] | Any: ...
    @overload
    def fold(self, aggregate: agg.Sum | agg.Extreme) -> Job[K, V] | Any: ...
    @overload
    def fold(self, aggregate: agg.Distinct) -> Job[K, set[V]] | Any: ...
    @overload
    def fold(self, aggregate: Aggregator | Mapping[Any, Any]) -> Job[K, Any] | Any: ...

    def fold(self, aggregate: Aggregator | Mapping[Any, Any]) -> Job:
        """Give one pair a key, by an aggregate from ``agg``, a dict of them, or a ``Fold``."""
        fold = as_aggregator(aggregate)
        if not fold.fields():
            return self._with(plan.Aggregate(fold, name=fold.name))
        from daskmr.agg.fields import label_of, split
        from daskmr.plan.composed import Select

        for field in fold.fields():
            if callable(field):
                checked_name("of", field, "value")
        fields, of_selected = split(fold)
        name = ", ".join(dict.fromkeys(map(label_of, fold.fields())))
        job = self._with(Select.of(fields, name))
        return job._with(plan.Aggregate(of_selected, name=fold.name, number=job.steps[-1].number))

    def distinct(self) -> Job[K, V]:
        """Keep each pair once. Values are compared as keys are, and the first of equals stays.

        The key counts too, and that of a file's record is its path unless the reader has ``key=``.
        The pairs come in an order that looks arbitrary but depends only on them.
        """
        return self._with(plan.Distinct())

    def sort(self, *, by: By[K, V] = "key", reverse: bool = False) -> Job[K, V]:
        """Sort all pairs by ``"key"``, ``"value"`` or ``by(key, value)``. Ties keep their order."""
        return self._with(plan.Sort(by, bool(reverse), name=_by_name("sort", by)))

    def top(self, n: int, *, by: By[K, V] = "value") -> Job[K, V]:
        """Keep the ``n`` largest pairs, largest first, and of equals the earlier."""
        if not isinstance(n, int | Integral) or n < 0:
            raise PlanError(f"top takes a count of 0 or more, got {shorten(n)}")
        return self._with(plan.Top(int(n), by, name=f"{n} {_by_name('top', by)}"))

    @overload
    def join(
        self, other: AnySource[V2], *, how: Literal["inner", "left"] = ...
    ) -> Job[K, tuple[V, V2]] | Any: ...
    @overload
    def join(self, other: AnySource[V2], *, how: Literal["semi", "anti"]) -> Job[K, V]: ...
    @overload
    def join(self, other: AnySource[V2], *, how: How) -> Job[K, Any] | Any: ...

    def join(self, other: object, *, how: How = "inner") -> Job:
        """Give ``(key, (left, right))`` for each value and each one of that key in ``other``.

        ``other`` is any source. If it is small it goes whole to every task, and nothing is
        shuffled. ``"left"`` and ``"outer"`` keep unmatched values, with ``None`` beside them.
        ``"semi"`` gives the job's own pairs, unchanged and once each, if their key is in
        ``other``, and ``"anti"`` if it is not.

        A file's keys are its path, and a list's are its indexes. If a join by those matches
        nothing, it fails, and shows how to give the records keys.
        """
        if how not in get_args(How):
            raise PlanError(
                f'join takes how="inner", "left", "outer", "semi" or "anti", got {shorten(how)}'
            )
        given = input_of(other, joined=True)
        if how in FILTERING_JOINS and any(getattr(p, "numbered", False) for p in inputs_in(given)):
            raise PlanError(
                f'join(how="{how}") would match the indexes of {given}. If its items are the keys, '
                "pass dict.fromkeys(items); if they are pairs, from_pairs(items)"
            )
        return self._with(plan.Join(given, how, name=how))

    def _steps_for(self, settings: Options) -> Sequence[Step]:
        if not settings.every_map:
            return self.steps
        from daskmr.plan.policies import overridden

        return [overridden(step, settings.every_map) for step in self.steps]

    def _as_run(self, settings: Options) -> tuple[Sequence[Step], Options, Sequence[Observer]]:
        """Return the steps, the options and the observers of a run, which a trace changes."""
        if not settings.traces:
            return self._steps_for(settings), settings, ()
        from daskmr.debug.tracing import traced

        return traced(self._steps_for(settings), settings)

    def _source(self, source: object) -> Input:
        return input_of(source, joined=first_join(self.steps) is not None)

    def run(self, source: object, **options: Unpack[RunOptions]) -> Result[K, V]:
        """Run the job on ``source``.

        Args:
            output: a file, a folder or ``write_to(...)``, which appears whole or not at all.
            client: a Dask Client or a scheduler's address. The default is Dask's current Client
                or configured address, and otherwise a pool of local processes.
            workers: the size of that pool; by default, one for each core. ``1`` runs the
                callbacks themselves in this process, where a debugger can reach them.
            partitions: how many tasks each stage has. By default this follows the data.
            memory: the budget of each worker, such as ``"500MB"``. The rest goes through disk.
            scratch: a folder for the data between stages. On a cluster it may be a URL, and data
                there outlives the worker that wrote it.
            checkpoint: a folder or a URL where finished work is saved. After any crash, the same
                call goes on from there. A stage whose input or code has changed runs again.
            skip_errors: how many bad records may be set aside in ``result.rejected``. A float is a
                share of the records. The job still fails if every record is bad.
            rejects: a file in which the workers write those records, as JSON Lines.
            limit: use only the first so many records.
            trace: ``True`` prints every pair, in this process; a list of keys follows those keys.
            progress: whether to show progress bars. The default is to do so in a terminal.
            dashboard: start a local cluster, and print the link to its dashboard.
            compile: ``False`` calls every mapper as it is, never as columnar code.

        Raises:
            JobError: a callback failed, or a record could not be read.
            PlanError: the job or an option makes no sense.
            ClusterError: the cluster cannot run the job, as when callbacks share state.
        """
        settings = Options.of(options)
        validate(self.steps, complete=True)
        sink = None
        if settings.output is not None:
            from daskmr.io.formats import as_sink

            sink = as_sink(settings.output)
        steps, settings, observers = self._as_run(settings)
        given = self._source(source)
        observers = [*observers, *observers_for(self.steps, given, settings)]
        try:
            pairs, metrics = launch.run(self.name, steps, given, sink, settings, observers)
        except JobError as error:
            attach_callback(error, self._steps_for(settings))
            # The engine's frames say nothing about it. The callback's are with its cause.
            raise error.with_traceback(None) from error.__cause__
        return Result(pairs, metrics, sink)

    def check(self, sample: object, *, limit: int = SAMPLE) -> str:
        """Test the job on the first ``limit`` records of ``sample``, and say what was tried.

        The callbacks run many times over, in other processes, under different splits and orders.

        Raises:
            CheckError: the answer depends on how the work is shared out, or on chance.
            JobError: a callback fails on the sample.
        """
        from daskmr.debug.checking import check

        return check(self.steps, self._source(sample), limit)

    def explain(self, source: object = None, **options: Unpack[RunOptions]) -> None:
        """Print the stages that ``run`` would use, and the reason for each choice."""
        validate(self.steps, complete=True)
        given = None if source is None else input_of(source)
        steps, settings, _ = self._as_run(Options.of(options))
        print(launch.explain(self.name, steps, given, settings))

    def to_bag(
        self, source: object, *, partitions: int | None = None, memory: int | str | None = None
    ) -> Bag:
        """Return the job's pairs as a lazy Dask Bag. Only an iterable source is read at once."""
        validate(self.steps, complete=True)
        options = Options(partitions=partitions, memory=memory)
        return launch.to_bag(self.name, self.steps, self._source(source), options)
