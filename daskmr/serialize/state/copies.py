"""A worker's copy of a stage's callbacks, and what the worker keeps for the length of a run.

A copy that a task has been seen to leave unchanged is as good as a fresh one, so the thread's next
task gets it. The results of ``functools.cache`` are kept for all stages. Each thread keeps its own,
since a cached connection may not work in another.
"""

from __future__ import annotations

import _thread
import functools
import io
import pickle
import threading
import time
from collections.abc import Callable, Iterator, MutableSequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import field
from types import FunctionType, SimpleNamespace
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import NeedsOneProcess
from daskmr.core.records import ATOMS
from daskmr.errors import JobError
from daskmr.plan.stages import Stage
from daskmr.serialize import load_code
from daskmr.serialize.inspection import is_users_definition
from daskmr.serialize.state.fingerprints import is_scalar
from daskmr.serialize.state.guards import Guards
from daskmr.serialize.state.rules import Guess, Rules, WrongGuess
from daskmr.serialize.state.variables import Variables, is_library_object, is_unset

#: A worker does not hear when a run ends, so it lets go of all this after so long without a task.
_KEPT_SECONDS = 60
#: How many results of an unbounded cache are watched, of its collections and the user's objects.
_WATCHED_RESULTS = 10_000
_ALWAYS_WATCHED = list, dict, set, SimpleNamespace, ContextVar
#: A tuple of results up to this long may hold a model, and so is looked at item by item.
_LONGEST_SPLIT = 16


def _parts_to_watch(result: Any) -> list[Any]:
    """Return the data and the user's objects in a cached result, but no model or connection."""
    if type(result) in ATOMS:
        return []
    if isinstance(result, tuple):
        if len(result) > _LONGEST_SPLIT:
            return [] if is_scalar(result) else [result]
        return [part for item in result for part in _parts_to_watch(item)]
    if type(result) is FunctionType:
        return [result] if is_users_definition(result) else []
    if isinstance(result, _ALWAYS_WATCHED) or is_users_definition(type(result)):
        return [result]
    if is_library_object(result) or isinstance(result, io.IOBase):
        return []
    if hasattr(type(result), "__array__"):
        # A read-only array may be a mapped file, which is too large to look through.
        return [result] if getattr(getattr(result, "flags", None), "writeable", True) else []
    return [result] if isinstance(result, MutableSequence | Iterator) else []


class _CachedFunction:
    """One cache for all the copies of a function that has ``functools.cache``."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.fn: Any = None
        self._results = Variables((), only_local=True)
        self._room = parameters["maxsize"] or _WATCHED_RESULTS
        self.cached = functools.lru_cache(**parameters)(self._call)

    def _call(self, /, *arguments: Any, **named: Any) -> Any:
        result = self.fn(*arguments, **named)
        if self._room and (parts := _parts_to_watch(result)):
            self._room -= 1
            for part in parts:
                self._results.include(part)
        return result

    def check(self) -> None:
        """Notice a function that is a way to share an object, such as a set of keys seen."""
        for variable in self._results.changed():
            # A model may load its parts on first use, and a library's object has working state.
            is_loaded = variable.is_cached_property or not is_scalar(variable.read())
            if not (is_loaded if is_unset(variable.value) else is_library_object(variable.value)):
                raise NeedsOneProcess(f"a callback changes what {self.fn.__name__}() has cached")
            self._results.accept(variable)


@lazy_dataclass
class Kept:
    """What one thread has learnt about one stage of one run."""

    run: str = ""
    stage: int = -1
    guesses: dict[str, Guess] = field(default_factory=dict)
    #: The caches that have passed a probe, and whether each is proven.
    probed: dict[str, bool] = field(default_factory=dict)
    #: The seconds that probes have taken, and when the thread started on the stage.
    probing: float = 0.0
    started: float = field(default_factory=time.perf_counter)
    #: The seconds that the latest look at the variables took.
    one_check: float = 0.0
    idle: Copy | None = None
    #: These last for the whole run.
    functions: dict[int, _CachedFunction] = field(default_factory=dict)

    def cached_function(self, fn: Any, parameters: dict[str, Any], token: int) -> Any:
        """Return the run's cache for the function ``token``, which is to call this copy of it."""
        function = self.functions.setdefault(token, _CachedFunction(parameters))
        function.fn = fn
        return functools.update_wrapper(function.cached, fn)

    def forget_spoilt_results(self) -> None:
        """Empty the cache of any function that uses a variable which has changed."""
        for token, function in list(self.functions.items()):
            reached = Variables([function.fn], only_named=True).all
            if any(variable.name in self.guesses for variable in reached):
                del self.functions[token]


#: What each thread that is between tasks has kept, and when its last task ended.
_idle: dict[int, tuple[Kept, float]] = {}
_sweeping = threading.Lock()


def _sweep() -> None:
    """Drop what threads that have long been idle have kept, until there are none."""
    try:
        while _idle:
            time.sleep(_KEPT_SECONDS / 4)
            for thread, (_, since) in _idle.copy().items():
                if since < time.monotonic() - _KEPT_SECONDS:
                    _idle.pop(thread, None)
    finally:
        _sweeping.release()


class Copy:
    """A stage, with callbacks of its own and the guards on their variables."""

    def __init__(self, code: bytes, rules: Rules, kept: Kept) -> None:
        self.kept = kept
        try:
            self.stage: Stage = load_code(code, kept.cached_function)
        except (TypeError, AttributeError, pickle.UnpicklingError) as error:
            reason = f"an object that its callbacks use cannot be unpickled ({error})"
            if rules.script_reads:
                raise NeedsOneProcess(reason) from error
            raise JobError(
                f"it cannot run on the workers, because {reason}. Create that on each worker, "
                "with per_worker, or run with workers=1"
            ) from error
        self.guessed_at_start = dict(kept.guesses)
        self.guards = Guards(self.stage.steps(), kept.guesses, rules.script_reads)
        #: Whether another task could tell it from a fresh copy.
        self.is_spoilt = self.guards.has_stand_ins

    @classmethod
    def take(cls, fetch: Callable[[], bytes], rules: Rules, stage: int) -> Copy:
        """Return the copy that this thread's last task left, if it will do, or else a new one."""
        kept, _ = _idle.pop(threading.get_ident(), (Kept(), 0))
        if (kept.run, kept.stage) != (rules.run, stage):
            functions = kept.functions if kept.run == rules.run else {}
            kept = Kept(rules.run, stage, functions=functions)
        idle, kept.idle = kept.idle, None
        for name, guess in rules.guesses.items():
            if name not in kept.guesses or kept.guesses[name].use < guess.use:
                kept.guesses[name], idle = guess, None
        while True:
            # A guard that cannot be set up moves its guess on, and a fresh copy tries the next.
            with suppress(WrongGuess):
                return idle or cls(fetch(), rules, kept)

    def leave(self, *, succeeded: bool) -> None:
        """End a task's use of the copy."""
        self.guards.remove()
        kept = self.kept
        kept.idle = self if succeeded and not self.is_spoilt else None
        _idle[threading.get_ident()] = kept, time.monotonic()
        if _sweeping.acquire(blocking=False):
            # `Thread.start` waits for its thread, and on Python 3.11 does so for ever if the
            # interrupt that cancels a task on a cluster arrives meanwhile.
            _thread.start_new_thread(_sweep, ())
