"""``process``: a job written from seed to dump, whose mappers call ``emit``.

``emitting.py`` wraps the user's functions as callbacks, and ``seeds.py`` makes records of a seed.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from daskmr.core.records import Source
from daskmr.errors import DaskmrError, PlanError
from daskmr.io.objects import Items, as_input, inputs_in
from daskmr.job import Job, checked_name, input_of, name_of, policy_of
from daskmr.notebooks import Definition, place
from daskmr.options import SAMPLE, CallOptions, FrontEndOptions, Options, RunOptions
from daskmr.pipeline.emitting import Emitting, Returning, Translate
from daskmr.pipeline.seeds import SharedWithSeed, records_of
from daskmr.plan.steps import Combine, Map, Reduce, Seed, Step
from daskmr.result import Result

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S")

_NO_SEED: Any = object()


def process(**options: Unpack[RunOptions]) -> Pipeline:
    """Return a pipeline, which runs when its ``with`` block ends. ``options`` are ``Job.run``'s.

    >>> from daskmr import emit
    >>> with process() as p:
    ...     _ = p.seed(["b", "a", "b"])
    ...     _ = p.map(lambda word: emit(word, 1))
    ...     _ = p.reduce(lambda word, ones: sum(ones))
    >>> list(p.result)
    [('b', 2), ('a', 1)]
    """
    return Pipeline(options)


class Pipeline:
    """The steps of a ``process`` block. Each method returns its argument, so it can decorate."""

    def __init__(self, options: RunOptions) -> None:
        Options.of(options)
        self._options = options
        self._job = Job("process")
        self._added: list[tuple[Step, Definition]] = []
        self._seed = _NO_SEED
        self._dump: Callable[[Any, Any], object] | None = None
        self._result: Result | None = None

    def __repr__(self) -> str:
        return f"<Pipeline: {' -> '.join(map(str, self._job.steps)) or 'no steps'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.run()

    @property
    def result(self) -> Result:
        """The pairs and the counters, once the pipeline has run."""
        if self._result is None:
            raise DaskmrError("there is no result yet: the pipeline runs when its with block ends")
        return self._result

    def seed(self, source: S) -> S:
        """Read any source, or call a function, in this process, until it returns ``None``."""
        if self._seed is not _NO_SEED:
            raise PlanError("a pipeline has one seed; put two together with itertools.chain")
        if callable(source):
            checked_name("seed", source)
        self._seed = source
        return source

    @overload
    def map(self, fn: F, **options: Unpack[CallOptions]) -> F: ...
    @overload
    def map(self, **options: Unpack[CallOptions]) -> Callable[[F], F]: ...

    def map(self, fn: Any = None, **options: Unpack[CallOptions]) -> Any:
        """Call ``fn(record)``, which calls ``emit``. ``options`` are those of ``Job.map``.

        After another step, or if the seed holds pairs as a dict does, a record is
        ``(key, value)``. A function of two parameters always gets the key and the value.
        """
        if fn is None and options:
            return partial(self.map, **options)
        takes: Literal["pair", "both"]
        try:
            takes, name = "pair", checked_name("map", fn, "record")
        except PlanError as error:
            try:
                takes, name = "both", checked_name("map", fn, "key", "value")
            except PlanError:
                raise error from None
        policy = policy_of(fn, options)
        mapper = Emitting(fn, takes, bool(policy and policy.is_async))
        step = Map(mapper.callback, mapper.like(), policy, name=name)
        return self._add(fn, step, "call emit(key, value)")

    def combine(self, fn: F) -> F:
        """Replace some of a key's values by ``fn(key, values)``, ahead of the next ``reduce``."""
        name = checked_name("combine", fn, "key", "values")
        return self._add(fn, Combine(Returning(fn).pairs, name=name))

    def reduce(self, fn: F) -> F:
        """Replace each key's list of values by ``fn(key, values)``, in first-seen order of keys."""
        name = checked_name("reduce", fn, "key", "values")
        return self._add(fn, Reduce(Returning(fn).pairs, order="seen", name=name))

    def translate(self, fn: F) -> F:
        """Replace each value by ``fn(key, value)``."""
        name = checked_name("translate", fn, "key", "value")
        return self._add(fn, Translate(Returning(fn).pairs, name=name))

    def dump(self, fn: F) -> F:
        """Call ``fn(key, value)`` on each pair of the result, in order and in this process."""
        if self._dump is not None:
            raise PlanError(f"a pipeline has one dump, and this one has {name_of(self._dump)}")
        checked_name("dump", fn, "key", "value")
        _refuse_generator("dump", fn, "write or print each pair")
        self._dump = fn
        return fn

    def _add(self, fn: F, step: Map | Combine | Reduce, instead: str = "return the value") -> F:
        _refuse_generator(step.role, fn, instead)
        added, job = self._added.copy(), Job(self._job.name)
        place(added, (step, Definition.of(step, fn)), lambda part: [part[1]])
        for each, _ in added:
            job = job.then(each)
        self._added, self._job = added, job
        return fn

    def to_job(self, source: object = _NO_SEED) -> Job:
        """Return the steps between seed and dump as a native ``Job``, for the seed or ``source``.

        It has that API's rules for shared variables: a list that it only appends to is a copy.
        """
        source = self._seed if source is _NO_SEED else source
        first, *rest = self._job.steps or [None]
        if not isinstance(first, Map):
            return self._job
        mapper = getattr(first.fn, "__self__", None)
        if not isinstance(mapper, Emitting) or mapper.takes != "pair" or _holds_pairs(source):
            return self._job
        mapper = replace(mapper, takes="value")
        first = replace(first, fn=mapper.callback, like=mapper.like())
        return replace(self._job, steps=(first, *rest))

    def run(self, source: object = _NO_SEED, **options: Unpack[RunOptions]) -> Result:
        """Run now, on the seed or on ``source``. The end of a ``with`` block calls this."""
        source, options = self._seed if source is _NO_SEED else source, self._options | options
        if source is _NO_SEED:
            raise PlanError("the pipeline has no input; give it one with seed(...)")
        if self._dump is not None and options.get("output") is not None:
            raise PlanError("the pairs go either to dump or to output=; leave one of them out")
        job, source, options, shared = self._arranged(source, options)
        result = job.run(source, **options)
        if shared:
            shared.confirm()
        self._result = result
        if self._dump is not None:
            for key, value in self._result:
                self._dump(key, value)
        return self._result

    def explain(self, source: object = None, **options: Unpack[RunOptions]) -> None:
        """Print the stages, as ``Job.explain`` does."""
        seed = self._seed if source is None else source
        job, source, options, _ = self._arranged(seed, self._options | options)
        job.explain(None if source is _NO_SEED else source, **options)

    def _arranged(
        self, seed: object, options: RunOptions
    ) -> tuple[Job, object, RunOptions, SharedWithSeed | None]:
        """Return the job, its source and the options that give the answer of one process."""
        job, source = self.to_job(seed), _as_source(seed)
        front_end, shared = FrontEndOptions(script_reads=True, stepwise=True), None
        if job.steps and (callable(seed) or inspect.isgenerator(seed)):
            shared = SharedWithSeed(seed, self._job.steps[0])
        if shared and shared.reason:
            # The seed becomes a step, which makes each record just as the mapper needs it.
            records = islice(enumerate(source), options.get("limit"))
            job = replace(job, steps=(Seed(lambda _: records, name=name_of(seed)), *job.steps))
            source, front_end.reason = [None], shared.reason
        return job, source, options | {"front_end": front_end}, shared

    def check(self, sample: object, *, limit: int = SAMPLE) -> str:
        """Test the steps on ``sample``, as ``Job.check`` does. Neither seed nor dump is called."""
        from daskmr.debug.checking import check

        return check(self.to_job(sample).steps, input_of(_as_source(sample)), limit)


def _refuse_generator(role: str, fn: object, instead: str) -> None:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise PlanError(f"{role} {name_of(fn)!r} yields, but in a pipeline it must {instead}")


def _holds_pairs(source: object) -> bool:
    """Tell whether the source's keys are data, rather than paths, positions or labels."""
    if isinstance(source, Result):
        return True
    if source is _NO_SEED or callable(source) or isinstance(source, str | os.PathLike):
        return False
    given = as_input(source)
    if isinstance(given, Items):
        return not given.numbered
    if len(parts := inputs_in(given)) > 1:
        return all(map(_holds_pairs, parts))
    if isinstance(given, Source) and given.columnar() and given.has_keys():
        return True  # It has the option key=.
    # A Dask DataFrame is not numbered either, but only from_pairs gives a ready-made input.
    return given is source and not getattr(given, "numbered", True)


def _as_source(seed: object) -> Any:
    return records_of(seed) if callable(seed) else seed
