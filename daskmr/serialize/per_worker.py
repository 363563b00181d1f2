"""``per_worker``: a value that each worker process makes for itself, once.

What travels is the function that loads it, and a token. A process keeps its values by program and
token, so they last from task to task and from job to job, and no other program can reach them.
Before each job the driver renews the token of a function whose variables have changed, and tells
the workers which tokens are still in use. They close the values of the others, and any that was
made from a file which has changed.
"""

from __future__ import annotations

import atexit
import inspect
import io
import os
import sys
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from types import BuiltinFunctionType, MethodType
from typing import Any, Generic, TypeVar

from daskmr.core.clock import clock
from daskmr.core.context import running
from daskmr.core.records import ATOMS
from daskmr.errors import PlanError, shorten
from daskmr.serialize import side_files
from daskmr.serialize.digests.surroundings import whole_environment
from daskmr.serialize.look_ups import LookUps, Scope, paths_among, strings_in
from daskmr.serialize.settings import applying
from daskmr.serialize.settings.script import THIS_PROCESS
from daskmr.serialize.state.fingerprints import DEFINITIONS, fingerprint_of_contents
from daskmr.serialize.state.variables import Variables

T = TypeVar("T")

#: A worker closes the values of a program that has not used them for so long.
_KEPT_SECONDS = 300
_CLOSING_SECONDS = 5
_UNLOADED: Any = object()


class _Kept:
    """The place of one value in this process."""

    def __init__(self) -> None:
        self.value = _UNLOADED
        self.loading = threading.RLock()
        self.was_used = True
        #: Removes the copies of the side files that it was loaded from, which it may still read.
        self.files = ExitStack()
        #: Tells whether a file that it was loaded from has changed.
        self.is_stale: Callable[[], bool] = bool
        #: Those that its loader asked for.
        self.made_from: set[_Kept] = set()

    @contextmanager
    def noting_files(self, load: Callable[[], Any]) -> Iterator[None]:
        """Take note of the files that the block reads, and of those that ``load`` names."""
        reached = Variables([load], only_named=True, shallow=True)
        values = [*reached.codes, *(each.value for each in reached.all)]
        named = paths_among({text for value in values for text in strings_in(value)}, ())
        scope = Scope("", os.getcwd(), named, frozenset())
        token = _being_loaded.set(self)
        try:
            with (look_ups := LookUps(scope)).watching():
                yield
        finally:
            _being_loaded.reset(token)
        # The driver compares the environment, which a worker has only during a task.
        stamps = {key: each for key, each in look_ups.so_far()[0].items() if key[1] != "variable"}
        self.is_stale = lambda: bool(LookUps(scope).first_change(stamps))


#: By program and token, in the order in which they were made.
_kept: OrderedDict[tuple[str, str], _Kept] = OrderedDict()
#: Those that this process has made, as opposed to copies.
_originals: weakref.WeakSet[PerWorker[Any]] = weakref.WeakSet()
_sweeping = threading.Lock()
_being_loaded: ContextVar[_Kept | None] = ContextVar("being_loaded", default=None)


def per_worker(load: Callable[[], T]) -> Callable[[], T]:
    """Return a function that gives the result of ``load()``, made once in each worker process.

    Use it for a model, a connection or an HTTP client. The value is made when a callback first asks
    for it, and all of the process's threads share it. It serves this program's later jobs too,
    unless the environment has changed, or a variable or a file that ``load`` uses. A job with a
    checkpoint always loads it anew. At the end, its ``close`` or ``aclose`` is called, if it has
    one. An open file is also flushed after each task. If ``load`` is ``async``, await what the
    function gives.

    The value is not watched for changes, so no answer may depend on the records that it has seen.

    If ``load`` fails, so does the call that asked, and the next one loads again. A ``side_file``
    that it opens lasts as long as the value. It must return what it makes: one that changes a
    variable sends the job to one process. Call ``per_worker`` in the script, since a value that a
    worker defines, in a callback or in a module that it imports, is made again for each job.

    >>> import re
    >>> word = per_worker(lambda: re.compile("[a-z]+"))
    >>> word().findall("to be") if word() is word() else None
    ['to', 'be']
    """
    if not callable(load):
        raise PlanError(f"per_worker takes a function that makes the value, got {shorten(load)}")
    getter = PerWorker(load, os.urandom(12).hex())
    getter.version = _version(load)
    if running.get():
        # A callback may come here in every task, or for every record, and means the same value.
        caller = sys._getframe(1)
        getter.token = f"{caller.f_code.co_filename}:{caller.f_lasti}:{getter.version[0]}"
    _originals.add(getter)
    return getter


def _version(load: Callable[[], Any]) -> tuple[int, int]:
    """Return a number for ``load`` with all that it can reach, and one for the environment.

    All of the environment counts, since a library's client reads its key and its address there.
    """
    variables = Variables([load], only_named=True)
    held = [(each.name, each.fingerprint, _label(each.value)) for each in variables.all]
    own = fingerprint_of_contents((_label(load), held)) ^ hash(tuple(variables.codes))
    return own, hash((os.getcwd(), *whole_environment()))


def _label(value: Any) -> object:
    """Tell a value from others, as far as its contents and its own variables do not."""
    if type(value) is PerWorker:
        return value.token
    if type(value) is side_files.SideFile:
        return fingerprint_of_contents(value)
    if isinstance(value, MethodType | partial):
        return _label(value.func if isinstance(value, partial) else value.__func__)
    named = value if isinstance(value, (*DEFINITIONS, BuiltinFunctionType)) else type(value)
    return value if type(value) in ATOMS else (getattr(named, "__module__", ""), named.__name__)


class PerWorker(Generic[T]):
    """What ``per_worker`` returns."""

    # With no `__dict__`, it hides the variables of `load` from the watch on shared state.
    __slots__ = ("__weakref__", "load", "token", "version")

    def __init__(self, load: Callable[[], T], token: str) -> None:
        self.load, self.token, self.version = load, token, (0, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        # `load` may lead back to this object, by a variable of its module.
        return PerWorker, (None, self.token), (None, {"load": self.load})

    def __repr__(self) -> str:
        return f"per_worker({getattr(self.load, '__name__', self.load)})"

    def __call__(self) -> Any:
        key = applying.program(), self.token
        kept = _kept.get(key) or _kept.setdefault(key, _Kept())
        if kept.value is _UNLOADED:
            with clock.paused(), kept.loading:
                if kept.value is _UNLOADED:
                    token = side_files.lasting.set(kept.files)
                    try:
                        kept.value = self._call_loader(key, kept)
                    finally:
                        side_files.lasting.reset(token)
        if asking := _being_loaded.get():
            asking.made_from.add(kept)
        kept.was_used = True
        return kept.value

    def _call_loader(self, key: tuple[str, str], kept: _Kept) -> Any:
        task, noting = running.get(), partial(kept.noting_files, self.load)
        with task.watch.loading(self.load) if task and task.watch else nullcontext(), noting():
            value: Any = self.load()
        if self in _originals:  # What it has itself changed is no reason to load again.
            self.version = _version(self.load)
        # A value that this one is made from comes before it, and so is closed after it. To take
        # it out and put it back would let another thread miss it, and load a second one.
        with suppress(KeyError):
            _kept.move_to_end(key)
        if key[0] != THIS_PROCESS and _sweeping.acquire(blocking=False):
            threading.Thread(target=_sweep, name="daskmr per_worker", daemon=True).start()
        return _Awaited(value, key, noting) if inspect.iscoroutine(value) else value


class _Awaited:
    """The result of an ``async`` function that loads. Any number of calls can await it."""

    def __init__(self, load: Any, key: tuple[str, str], noting: Callable[[], Any]) -> None:
        from daskmr.core.event_loop import submit

        self.future = submit(self._await_loader(load, key, noting))

    async def _await_loader(self, load: Any, key: tuple[str, str], noting: Any) -> Any:
        try:
            with clock.paused(), noting():
                return await load
        except BaseException:
            _kept.pop(key, _Kept()).files.close()  # The next call loads it again.
            raise

    def __await__(self) -> Any:
        import asyncio

        return asyncio.shield(asyncio.wrap_future(self.future)).__await__()


def renew() -> None:
    """In the driver, before a job: give up the values that are out of date, or out of use."""
    if running.get():
        return
    # Each round renews those that are made from one which the round before has renewed.
    left = set(_originals)
    while stale := {each for each in left if each.version != _version(each.load)}:
        left -= stale
        for each in stale:
            each.token = os.urandom(12).hex()
    for each in set(_originals) - left:
        each.version = _version(each.load)
    keep_only(THIS_PROCESS, tokens())


def keep_only(program: str, in_use: Collection[str]) -> None:
    """Before a run of ``program``: close its values that are out of use, or out of date."""
    close(program, in_use)
    own = {kept: key[1] for key, kept in list(_kept.items()) if key[0] == program}
    stale = {kept for kept in own if kept.is_stale()}
    while more := {kept for kept in own.keys() - stale if kept.made_from & stale}:
        stale |= more
    close(program, {token for kept, token in own.items() if kept not in stale})


def values() -> list[Any]:
    """Return all that this process has loaded."""
    return [kept.value for kept in list(_kept.values())]


def flush() -> None:
    """At the end of a task: write out what it has left in the buffers of open files."""
    for (program, _), kept in list(_kept.items()):
        if program == applying.program() and isinstance(kept.value, io.IOBase):
            with suppress(ValueError):  # A callback has closed it.
                kept.value.flush()


def tokens() -> frozenset[str]:
    """In the driver: return the tokens that are in use."""
    return frozenset(each.token for each in list(_originals))


def close(program: str | None = None, keep: Collection[str] = ()) -> None:
    """Close the values of a program, or of all, except for those with the tokens to ``keep``."""
    for key in reversed(list(_kept)):
        if program in (None, key[0]) and key[1] not in keep and (kept := _kept.pop(key, None)):
            try:
                with kept.files:
                    _close(kept.value)
            except Exception as error:
                print(f"daskmr: cannot close {shorten(kept.value)}: {error!r}", file=sys.stderr)


def unload(tokens: Collection[str]) -> None:
    """Close the running program's values that have these tokens, so that they are loaded again."""
    close(applying.program(), {token for _, token in list(_kept) if token not in tokens})


def _close(value: Any) -> None:
    if isinstance(value, _Awaited):
        value = None if value.future.cancel() else value.future.result()
    method = getattr(value, "aclose", None) or getattr(value, "close", None)
    if callable(method) and inspect.isawaitable(closing := method()):
        from daskmr.core.event_loop import submit

        submit(closing).result(_CLOSING_SECONDS)


def end(program: str) -> bool:
    """On a worker: close the values of ``program``. Return False if a task of it is running."""
    with applying.no_task_starting():
        if is_idle := applying.program() != program:
            close(program)
        return is_idle


def _sweep() -> None:
    """End the programs that have gone quiet, since a worker may never hear that one has ended."""
    while True:
        time.sleep(_KEPT_SECONDS)
        now = _kept.copy()
        in_use = {program for (program, _), kept in now.items() if kept.was_used}
        for kept in now.values():
            kept.was_used = False
        for program in {program for program, _ in now} - in_use - {THIS_PROCESS}:
            end(program)


atexit.register(close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_kept.clear)
