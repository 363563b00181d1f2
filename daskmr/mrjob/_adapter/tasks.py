"""The callbacks that run an ``MRJob``'s methods in a task."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current, own_task
from daskmr.core.records import Pair
from daskmr.mrjob import protocol
from daskmr.mrjob._adapter.environment import (
    Environment,
    as_if_reading,
    input_file,
    make_picklable,
    set_input_file,
)
from daskmr.mrjob._adapter.inputs import FileName, on_text, reads_text, text_arguments
from daskmr.mrjob._adapter.keyfields import KeyFields
from daskmr.mrjob._adapter.serializers import Serializer, is_protocol
from daskmr.mrjob.alias import Alias
from daskmr.plan.steps import Callback, Hooks, Inner, Step
from daskmr.runtime.calls import FAILURES, failure, only_yields_pairs, pairs_in
from daskmr.serialize.state.variables import Variables

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob

Hook = Callable[[], Iterable[Any] | None]


@lazy_dataclass(frozen=True)
class Task:
    """How to run one mapper, combiner or reducer. Its methods are what the plan's steps hold."""

    #: First, so that a worker has the import hook before it loads the class.
    alias: Alias | None
    cls: type[MRJob]
    #: The classes that the job may pickle.
    classes: tuple[type, ...]
    arguments: tuple[str, ...]
    environment: Environment
    step_num: int
    role: str
    jobconf: Mapping[str, str]
    #: The serializers on either side. ``reads`` is None for the first mapper.
    reads: type[Serializer] | None
    writes: type[Serializer]
    fields: KeyFields
    sort_values: bool
    #: The user's functions that it calls, which show what variables it may use.
    functions: tuple[Callable[..., Any], ...]
    #: Whether it is a reducer that must start again with one task if it is seen to keep state.
    is_watched: bool = False

    def instance(self) -> MRJob:
        """Make a new instance of the job, as mrjob does for each task."""
        self.environment.enter(self.step_num, self.role, self.jobconf)
        make_picklable(self.classes, current().cleanup)
        job = self.cls([f"--step-num={self.step_num}", f"--{self.role}", *self.arguments])
        job._counted_step = self.step_num
        job._shows_status = logging.getLogger("mrjob").isEnabledFor(logging.DEBUG)
        return job

    def _serializers(self, job: MRJob) -> tuple[Serializer, Serializer]:
        read, write = job.pick_protocols(self.step_num, self.role)
        reads = self.reads or Serializer
        return reads(read, write, self.fields), self.writes(read, write, self.fields)

    def hooks(self) -> Hooks:
        """Return the callback of a ``Map``, ``Combine`` or ``Reduce``, with its init and final."""
        job = self.instance()
        fn, start, finish, writes = self._open(job)

        def start_and_watch() -> Iterator[Pair]:
            yield from _call(start)
            self._watch(job)

        inner = self._inner(job)
        first = start_and_watch if self.is_watched else start
        plain, final = partial(self._plain, job), partial(self._final, job)
        return Hooks(_packing(fn, writes), first, finish, plain, lambda _: inner, final)

    def _final(self, job: MRJob) -> Hook | None:
        return job.steps()[self.step_num]["mapper_final"] if self.role == "mapper" else None

    def _inner(self, job: MRJob) -> Inner | None:
        """Return the method that the callback wraps, unless it is called in an unusual way."""
        step = job.steps()[self.step_num]
        reads, writes = self._serializers(job)
        if not self.reads and reads_text(reads.read) and not step["mapper_raw"]:
            unpack = text_arguments(reads.read)
        elif self.reads and self.role == "mapper":
            unpack = reads.unpack
        elif (
            self.reads and reads.unpack_group and not (self.role == "combiner" and self.sort_values)
        ):
            unpack = reads.unpack_group
        else:
            return None
        return Inner(step[self.role], unpack, partial(_packed, writes))

    def _watch(self, job: MRJob) -> None:
        """From now on, have the task notice a change to the instance."""
        if self.is_watched and (watch := current().watch):
            watch.keep_unchanged([job, job.steps()[self.step_num][self.role]], self.step_num + 1)

    def combiner_hooks_by_file(self) -> Hooks:
        """Like ``hooks``, for keys that ``with_file_name`` made. Each file has its own instance."""
        opened: dict[str, Hooks] = {}

        def combine(named_key: Any, values: Any) -> Iterator[Pair]:
            name, key = named_key
            with as_if_reading(name):
                if name not in opened:
                    opened[name] = self.hooks()
                    yield from _call(opened[name].start)
                yield from opened[name].fn(key, values) or ()

        def end() -> Iterator[Pair]:
            if not opened:
                opened[input_file()] = hooks = self.hooks()
                yield from _call(hooks.start)
            for name, hooks in opened.items():
                with as_if_reading(name):
                    yield from _call(hooks.finish)

        return Hooks(combine, None, end)

    def _open(self, job: MRJob) -> tuple[Callback, Hook | None, Hook | None, Serializer]:
        """Return the callback, which does not pack its pairs, its hooks and its serializer."""
        step = job.steps()[self.step_num]
        reads, writes = self._serializers(job)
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
            if is_protocol(reads.read, protocol.JSONValueProtocol):
                fn = on_text(fn, reads.read)
            elif not is_protocol(reads.read, protocol.TextValueProtocol):
                fn = _reading(fn, lambda _, line: reads.read(_as_bytes(line)))
        start, finish = (_hook(step[self.role + end], writes) for end in ("_init", "_final"))
        return fn, start, finish, writes

    def plain_function(self) -> Callback:
        """Return the user's function, bound as in a task, for the compiler to read."""
        # The driver asks too, and must not stay in a task's environment.
        with own_task():
            return self._plain(self.instance())

    def _plain(self, job: MRJob) -> Callback:
        fn: Callback = job.steps()[self.step_num][self.role]
        read = job.pick_protocols(self.step_num, self.role)[0]
        return on_text(fn, read) if not self.reads and reads_text(read) else fn

    def first_mapper_hooks(self, per_file: bool) -> Hooks:
        """Return the first mapper, whose keys are file names.

        mrjob gives each file tasks of its own, while a task here may read many. A mapper that
        could tell the difference gets a new instance ``per_file``. So does any other mapper, once
        it has changed its instance. Only a file's first record takes the slow path that sees to it.
        """
        self.environment.enter(self.step_num, self.role, self.jobconf)
        job: Any = None
        fn: Any = None
        finish: Hook | None = None
        writes: Any = None
        inner: Inner | None = None
        plain_mapper: Callback | None = None
        state = Variables(())
        keys, values = self.writes.plain_keys, self.writes.plain_values
        any_text = not self.writes.is_text
        # What _final and _init gave. It is kept until a record succeeds, as one may be skipped.
        held: list[Pair] = []
        # The file that the instance is set up for, and the one for which nothing is held.
        opened = running = object()
        # The engine takes a failure of _final or _init for a bad record, which it may skip. So
        # the error is raised again at the end of the task, where it cannot be skipped.
        hook_error: BaseException | None = None

        def begin() -> None:
            nonlocal job, fn, finish, writes, state, inner
            job = self.instance()
            fn, start, finish, writes = self._open(job)
            inner = self._inner(job)
            held.extend(_call(start))
            if not per_file:
                state = Variables([job, fn], only_local=True, only_named=True)

        def open_file(name: Any) -> None:
            nonlocal plain_mapper
            # The compiler translates each new function, and a file has its own environment.
            plain_mapper = None
            is_new = isinstance(name, str) and name != opened
            if is_new and per_file:
                held.extend(_call(finish))
            if is_new:
                set_input_file(name)
            if fn is None or (is_new and (per_file or state.changed())):
                begin()

        def first_record(name: Any, line: Any) -> Iterator[Pair]:
            nonlocal opened, running, hook_error
            if hook_error is not None:
                raise hook_error
            try:
                open_file(name)
            except FAILURES as error:
                hook_error = error
                raise
            opened = name
            yield from held
            yield from _packing(fn, writes)(None, line) or ()
            held.clear()
            running = name

        def mapper(name: Any, line: Any) -> Iterator[Pair]:
            # The loop of `_packing`, repeated: a second frame would slow a simple job by a fifth.
            if name is not running:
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
            if hook_error is not None:
                raise hook_error
            if fn is None:
                begin()
            yield from held
            yield from _call(finish)

        def plain() -> Callback:
            nonlocal plain_mapper
            if fn is None:
                begin()
            plain_mapper = plain_mapper or self._plain(job)
            return plain_mapper

        def inner_for(name: Any) -> Inner | None:
            return inner if name is running and type(name) is FileName else None

        def final() -> Hook | None:
            return self._final(job) if fn and not held and hook_error is None else None

        return Hooks(mapper, None, end, plain, inner_for, final)

    def stream(self, step: Step, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Give the job all of a task's pairs at once, and let it group the equal keys."""
        job = self.instance()
        reads, writes = self._serializers(job)
        latest: Pair | None = None

        def unpacked() -> Iterator[Pair]:
            nonlocal latest
            for key, value in pairs:
                if not self.reads and isinstance(key, str) and not (latest and key == latest[0]):
                    set_input_file(key)
                if latest is None and current().partitions > 1:
                    self._watch(job)
                latest = key, value
                yield reads.unpack(key, value) if self.reads else reads.read(_as_bytes(value))

        methods = {"mapper": job.map_pairs, "combiner": job.combine_pairs}
        process = methods.get(self.role, job.reduce_pairs)
        try:
            for key, value in process(unpacked(), self.step_num):
                yield from writes.pack(key, value)
        except FAILURES as error:
            located = failure(step, error, latest)
            raise located from located.__cause__


def with_file_name(key: Any, value: Any) -> Iterator[Pair]:
    """Keep the pairs of each input file apart, for a combiner."""
    yield (input_file(), key), value


def _packing(fn: Callback, writes: Serializer) -> Callback:
    """Serialize what ``fn`` gives. Each ``yield a, b`` spares the engine a check."""
    keys, values = writes.plain_keys, writes.plain_values
    pack, any_text = writes.pack, not writes.is_text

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


def _packed(writes: Serializer, pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Serialize the pairs of many calls."""
    return _packing(lambda _, given: given, writes)(None, pairs)  # type: ignore[return-value]


def _checked(fn: Callback) -> Callback:
    """Check what ``fn`` gives, so that a mistake such as ``return key, value`` is explained."""
    if only_yields_pairs(fn):
        return fn
    return lambda key, value: pairs_in(fn(key, value) or None)


def _reading(fn: Callback, read: Callable[[Any, Any], Pair]) -> Callback:
    return lambda key, value: fn(*read(key, value))


def _with_sorted_values(fn: Callback, serializer: Serializer) -> Callback:
    return lambda key, values: fn(key, sorted(values, key=serializer.value_order))


def _hook(fn: Hook | None, serializer: Serializer) -> Hook | None:
    if fn is None:
        return None
    return lambda: _packed(serializer, pairs_in(fn() or None))


def _call(hook: Hook | None) -> Iterable[Pair]:
    return (hook and hook()) or ()


def _as_bytes(line: str | bytes) -> bytes:
    # Text comes from a source that the caller of ``to_job`` chose.
    return line.encode() if isinstance(line, str) else line


def _uri(path: str) -> str:
    name = input_file()
    return path if name.startswith("file://") else name
