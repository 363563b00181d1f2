"""``emit``, and callbacks that stand for functions which emit or return in place of yielding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CoroutineType, GeneratorType
from typing import Any, Literal, NoReturn, cast

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.plan.steps import Callback, Map, PlainForm

_ABSENT: Any = object()


def _no_mapper(pair: Pair) -> NoReturn:
    raise RuntimeError(
        "emit() works only while a mapper of daskmr.process() runs, and in its thread; "
        "reduce, combine and translate return their value, and a Job's callbacks yield"
    )


_collect: ContextVar[Callable[[Pair], None]] = ContextVar("daskmr_emit", default=_no_mapper)


def emit(key: Any, value: Any = _ABSENT, /, **fields: Any) -> None:
    """Give a pair from a mapper of ``process``. Named ``fields`` make a value that is a dict."""
    if value is _ABSENT and fields:
        value = fields
    elif value is _ABSENT or fields:
        raise TypeError("emit takes a key and either a value or fields: emit(k, 1), emit(k, n=1)")
    _collect.get()((key, value))


def _looks_like_pairs(returned: object) -> bool:
    if isinstance(returned, list):
        # A comprehension that only sometimes calls emit leaves a list of None or False.
        return any(item is not None and item is not False for item in returned)
    return isinstance(returned, tuple | GeneratorType)


def _refuse_pairs(returned: object) -> None:
    if type(returned) is CoroutineType:
        returned.close()
        raise TypeError("it returned a coroutine; write the mapper itself with async def")
    if _looks_like_pairs(returned):
        raise TypeError(
            f"it returned {shorten(returned)} and emitted nothing; "
            "a mapper gives each pair with emit(key, value)"
        )


@lazy_dataclass(frozen=True)
class Emitting:
    """A function that calls ``emit``. It gives the callback of a ``Map``."""

    fn: Callable[..., Any]
    #: What it is called with: the value, the pair as one record, or the key and the value.
    takes: Literal["value", "pair", "both"]
    is_async: bool = False

    @property
    def callback(self) -> Any:
        """The method that stands for the function."""
        return self._awaited if self.is_async else self.pairs

    def like(self) -> PlainForm:
        """Return what the compiler reads in place of ``pairs``."""
        return PlainForm(self._plain, emit=emit)

    def _plain(self) -> Callback:
        fn = self.fn
        if self.takes == "value":
            return lambda key, value: fn(value)
        return (lambda key, value: fn((key, value))) if self.takes == "pair" else fn

    def pairs(self, key: Any, value: Any) -> Iterator[Pair]:
        emitted: list[Pair] = []
        token = _collect.set(emitted.append)
        try:
            if self.takes == "value":
                returned = self.fn(value)
            else:
                returned = self.fn((key, value)) if self.takes == "pair" else self.fn(key, value)
        finally:
            _collect.reset(token)
        if not emitted and returned:
            _refuse_pairs(returned)
        # The engine trusts a `yield a, b`, and would check each pair of a `yield from`.
        for key, value in emitted:
            yield key, value

    async def _awaited(self, key: Any, value: Any) -> list[Pair]:
        emitted: list[Pair] = []
        _collect.set(emitted.append)  # Each call has a context of its own.
        returned = await cast(Any, self._plain())(key, value)
        if not emitted and returned:
            _refuse_pairs(returned)
        return emitted


@lazy_dataclass(frozen=True)
class Returning:
    """A function that returns a key's new value. Its method ``pairs`` is the callback."""

    fn: Callable[[Any, Any], Any]

    def pairs(self, key: Any, value: Any) -> Iterator[Pair]:
        yield key, self.fn(key, value)


@lazy_dataclass(frozen=True)
class Translate(Map):
    """A ``Map`` that keeps each key, under the name that messages should give it."""

    role = "translate"
