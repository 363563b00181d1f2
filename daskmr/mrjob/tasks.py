"""The callbacks that run an ``MRJob``'s methods in a task."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskmr.core.context import current, own_task
from daskmr.core.records import Pair
from daskmr.mrjob import protocol
from daskmr.mrjob.alias import Alias
from daskmr.mrjob.compat import jobconf_from_env
from daskmr.mrjob.keyfields import KeyFields
from daskmr.mrjob.pickling import name_classes
from daskmr.mrjob.surroundings import Surroundings, name_input
from daskmr.mrjob.wires import Wire, is_protocol
from daskmr.plan.steps import Callback, Hooks, Step
from daskmr.runtime.calls import FAILURES, failure, only_yields_pairs, pairs_in
from daskmr.serialize.state.variables import Variables

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob

Hook = Callable[[], Iterable[Any] | None]


@dataclass(frozen=True)
class Task:
    """How to run one mapper, combiner or reducer. Its methods are what the plan's steps hold."""

    #: First, so that a worker has the import hook before it loads the class.
    alias: Alias | None
    cls: type[MRJob]
    #: The classes that the job may pickle.
    classes: tuple[type, ...]
    arguments: tuple[str, ...]
    surroundings: Surroundings
    step_num: int
    role: str
    jobconf: Mapping[str, str]
    #: None for the first mapper, which reads the input.
    reads: type[Wire] | None
    writes: type[Wire]
    fields: KeyFields
    sort_values: bool = False
    #: The user's functions that it calls, which show what variables it may use.
    functions: tuple[Callable[..., Any], ...] = ()
    #: Whether it is a reducer that has several tasks only for as long as it keeps no state.
    is_watched: bool = False

    def instance(self) -> MRJob:
        """Make the job afresh, as mrjob does for each task."""
        self.surroundings.enter(self.step_num, self.role != "reducer", self.jobconf)
        name_classes(self.classes, current().cleanup)
        job = self.cls([f"--step-num={self.step_num}", f"--{self.role}", *self.arguments])
        job._counted_step = self.step_num
        return job

    def _wire(self, job: MRJob, kind: type[Wire] | None) -> Wire:
        return (kind or Wire)(*job.pick_protocols(self.step_num, self.role), self.fields)

    def hooks(self) -> Hooks:
        """Return the callback of a ``Map``, ``Combine`` or ``Reduce``, with its init and final."""
        job = self.instance()
        fn, start, finish, writes = self._open(job)

        def start_and_watch() -> Iterator[Pair]:
            yield from _call(start)
            self._watch(job)

        return Hooks(_packing(fn, writes), start_and_watch if self.is_watched else start, finish)

    def _watch(self, job: MRJob) -> None:
        if self.is_watched and (watch := current().watch):
            watch.keep_unchanged([job, job.steps()[self.step_num][self.role]], self.step_num + 1)

    def combiner_hooks_by_file(self) -> Hooks:
        """Like ``hooks``, for keys that ``with_file_name`` made. Each file has its own instance."""
        opened: dict[str, Hooks] = {}

        def combine(named_key: Any, values: Any) -> Iterator[Pair]:
            name, key = named_key
            with _input_named(name):
                if name not in opened:
                    opened[name] = self.hooks()
                    yield from _call(opened[name].start)
                yield from opened[name].fn(key, values) or ()

        def end() -> Iterator[Pair]:
            if not opened:
                opened[_input_name()] = hooks = self.hooks()
                yield from _call(hooks.start)
            for name, hooks in opened.items():
                with _input_named(name):
                    yield from _call(hooks.finish)

        return Hooks(combine, None, end)

    def _open(self, job: MRJob) -> tuple[Callback, Hook | None, Hook | None, Wire]:
        step = job.steps()[self.step_num]
        reads, writes = self._wire(job, self.reads), self._wire(job, self.writes)
        if self.role != "mapper":
            fn = reads.grouped(_checked(step[self.role]))
            if self.role == "combiner" and self.sort_values:
                fn = _with_sorted_values(fn, reads)
        elif self.reads:
            fn = _reading(_checked(step["mapper"]), reads.unpack)
        elif step["mapper_raw"]:
            fn = _reading(_checked(step["mapper_raw"]), lambda _, path: (path, _uri(path)))
        else:
            fn = _checked(step["mapper"])
            if not is_protocol(reads.read, protocol.TextValueProtocol):
                fn = _reading(fn, lambda _, line: reads.read(_as_bytes(line)))
        start, finish = (_hook(step[self.role + end], writes) for end in ("_init", "_final"))
        return fn, start, finish, writes

    def plain_function(self) -> Callback:
        """Return the user's function, bound as in a task, for the compiler to read."""
        # The driver asks too, and must not stay in a task's surroundings.
        with own_task():
            fn: Callback = self.instance().steps()[self.step_num][self.role]
        return fn if self.reads else _keyless(fn)

    def ranked_hooks(self) -> Hooks:
        """Like ``hooks``, but each pair goes under the rank of the key that it was reduced from."""
        fn, start, _ = self.hooks()
        order = self.reads.key_order if self.reads else None

        def reduce(key: Any, values: Any) -> Iterator[Pair]:
            rank = order(key) if order else key
            for pair in fn(key, values) or ():
                yield rank, pair

        return Hooks(reduce, start)

    def file_hooks(self, afresh: bool) -> Hooks:
        """Return the first mapper, whose keys are file names.

        mrjob gives each file tasks of its own, while a task here may read many. A mapper that
        could tell the difference starts ``afresh`` on each file, with a new instance. So does
        any other, once it has changed its instance.
        """
        self.surroundings.enter(self.step_num, True, self.jobconf)
        fn: Any = None
        finish: Hook | None = None
        writes: Any = None
        state = Variables(())
        keys, values = self.writes.plain_keys, self.writes.plain_values
        any_text = not self.writes.is_text
        # What _final and _init gave. It is kept until a record succeeds, as one may be skipped.
        held: list[Pair] = []
        opened = flowing = object()

        def begin() -> None:
            nonlocal fn, finish, writes, state
            job = self.instance()
            fn, start, finish, writes = self._open(job)
            held.extend(_call(start))
            if not afresh:
                state = Variables([job, fn], only_local=True, only_named=True)

        def first_record(name: Any, line: Any) -> Iterator[Pair]:
            nonlocal opened, flowing
            is_new = isinstance(name, str) and name != opened
            if is_new and afresh:
                held.extend(_call(finish))
            if is_new:
                name_input(name)
            if fn is None or (is_new and (afresh or state.changed())):
                begin()
            opened = name
            yield from held
            yield from _packing(fn, writes)(None, line) or ()
            held.clear()
            flowing = name

        def mapper(name: Any, line: Any) -> Iterator[Pair]:
            # The loop of `_packing`, repeated: a second frame costs a fifth of the ratings job.
            if name is not flowing:
                for key, value in first_record(name, line):
                    yield key, value
                return
            for key, value in fn(None, line) or ():
                if (
                    type(key) in keys
                    and type(value) in values
                    and (
                        any_text or (key.isprintable() and "\n" not in value and "\r" not in value)
                    )
                ):
                    yield key, value
                else:
                    for key, value in writes.pack(key, value):  # noqa: B020
                        yield key, value

        def end() -> Iterator[Pair]:
            if fn is None:
                begin()
            yield from held
            yield from _call(finish)

        return Hooks(mapper, None, end)

    def stream(self, step: Step, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Give the job all of a task's pairs at once, and let it find the runs of equal keys."""
        job = self.instance()
        reads, writes = self._wire(job, self.reads), self._wire(job, self.writes)
        latest: Pair | None = None

        def unpacked() -> Iterator[Pair]:
            nonlocal latest
            for key, value in pairs:
                if not self.reads and isinstance(key, str) and not (latest and key == latest[0]):
                    name_input(key)
                if latest is None and current().partitions > 1:
                    self._watch(job)
                latest = key, value
                yield reads.unpack(key, value) if self.reads else reads.read(_as_bytes(value))

        process = job.map_pairs if self.role == "mapper" else job.reduce_pairs
        try:
            for key, value in process(unpacked(), self.step_num):
                yield from writes.pack(key, value)
        except FAILURES as error:
            located = failure(step, error, latest)
            raise located from located.__cause__


def _input_name() -> str:
    return str(jobconf_from_env("mapreduce.map.input.file"))


@contextmanager
def _input_named(name: str) -> Iterator[None]:
    """Have the block see another file's name. The mapper may be in the middle of its own."""
    before = dict(os.environ) if name != _input_name() else {}
    if before:
        name_input(name)
    try:
        yield
    finally:
        os.environ.update({key: value for key, value in before.items() if "map_input" in key})


def with_file_name(key: Any, value: Any) -> Iterator[Pair]:
    """Keep the pairs of each input file apart, for a combiner."""
    yield (_input_name(), key), value


def _packing(fn: Callback, wire: Wire) -> Callback:
    """Put what ``fn`` gives on the wire. Each ``yield a, b`` spares the engine a check."""
    keys, values, pack, any_text = wire.plain_keys, wire.plain_values, wire.pack, not wire.is_text

    def packed(given_key: Any, given: Any) -> Iterator[Pair]:
        for key, value in fn(given_key, given) or ():
            if (
                type(key) in keys
                and type(value) in values
                and (any_text or (key.isprintable() and "\n" not in value and "\r" not in value))
            ):
                yield key, value
            else:
                for sent_key, sent_value in pack(key, value):  # noqa: UP028
                    yield sent_key, sent_value

    return packed


def _checked(fn: Callback) -> Callback:
    """Have a mistake, such as ``return key, value``, explained."""
    if only_yields_pairs(fn):
        return fn
    return lambda key, value: pairs_in(fn(key, value) or None)


def _reading(fn: Callback, read: Callable[[Any, Any], Pair]) -> Callback:
    return lambda key, value: fn(*read(key, value))


def _keyless(fn: Callback) -> Callback:
    def mapper(name: Any, line: Any) -> Iterable[Any] | None:
        return fn(None, line)

    return mapper


def _with_sorted_values(fn: Callback, wire: Wire) -> Callback:
    return lambda key, values: fn(key, sorted(values, key=wire.value_order))


def _hook(fn: Hook | None, wire: Wire) -> Hook | None:
    if fn is None:
        return None
    return lambda: (sent for pair in pairs_in(fn() or None) for sent in wire.pack(*pair))


def _call(hook: Hook | None) -> Iterable[Pair]:
    return (hook and hook()) or ()


def _as_bytes(line: str | bytes) -> bytes:
    # Text comes from a source that the caller of ``to_job`` chose.
    return line.encode() if isinstance(line, str) else line


def _uri(path: str) -> str:
    name = _input_name()
    return path if name.startswith("file://") else name
