"""Steps that are a mapper, a combiner or a reducer of daskmr's own, under another role.

Their functions are compiled or spliced as a user's would be, so they need no operator or kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from daskmr.plan.steps import Callback, Combine, Map, PlainForm, Reduce, Step


class Filter(Map):
    """Keeps the pairs that pass a test."""

    role = "filter"
    keeps_keys = keeps_values = True

    @classmethod
    def by(cls, test: Callable[[Any, Any], object], name: str) -> Filter:
        """Return the step that keeps a pair if ``test(key, value)`` is true."""
        return cls(partial(_kept, test), name=name)


def _kept(test: Callable[[Any, Any], object], key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if test(key, value):
        yield key, value


class Select(Map):
    """Gives the fields of each value that a fold needs: one by itself, or a tuple of them."""

    role = "fold of"

    @classmethod
    def of(cls, fields: Sequence[Any], name: str) -> Select:
        """Return the step that selects ``fields``, which are names, indexes or functions."""

        def mapper(by_name: Callable[[Any], Callable[[Any], Any]]) -> Callback:
            getters = tuple(field if callable(field) else by_name(field) for field in fields)
            return partial(_with_all, getters) if getters[1:] else partial(_with_one, *getters)

        # The compiler knows only subscripts. It leaves a value that has none to the real mapper.
        plain = PlainForm(partial(_itself, mapper(itemgetter)))
        return cls(mapper(partial(partial, _field)), plain, name=name)


def _itself(fn: Callback) -> Callback:
    return fn


def _field(field: str | int, value: Any) -> Any:
    """Return an item of a dict or a sequence, or the attribute of a named tuple or a dataclass."""
    try:
        return value[field]
    except TypeError:
        if value is None:  # As on the missing side of a join, all its fields are missing too.
            return None
        if isinstance(field, str) and type(value).__module__ != "builtins":
            return getattr(value, field)
        raise TypeError(f"a {type(value).__name__} has no field {field!r}") from None


def _with_one(get: Callable[[Any], Any], key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, get(value)


def _with_all(getters: Sequence[Any], key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, tuple([get(value) for get in getters])


class KeysOnly(Map):
    """Drops the values of the other source of a semi or an anti join, so that none is moved."""

    role = "join"

    @classmethod
    def of(cls, join: Step) -> KeysOnly:
        """Return the step that serves ``join``."""
        return cls(_key_only, name=join.name, number=join.number)


def _key_only(key: Any, value: Any) -> Iterator[tuple[Any, None]]:
    yield key, None


class _PairsAsKeys(Map):
    role = "distinct"


class _Once(Combine):
    role = "distinct"


class _KeysAsPairs(Reduce):
    role = "distinct"


def distinct_steps(number: int) -> tuple[Map, Combine, Reduce]:
    """Return the steps that keep each pair once, by making the whole pair a key."""
    return (
        _PairsAsKeys(_as_key, number=number),
        _Once(_once, number=number),
        _KeysAsPairs(_as_pair, number=number),
    )


def _as_key(key: Any, value: Any) -> Iterator[tuple[Any, int]]:
    yield (key, value), 1


def _once(pair: Any, ones: Any) -> Iterator[tuple[Any, int]]:
    yield pair, 1


def _as_pair(pair: Any, ones: Any) -> Iterator[tuple[Any, Any]]:
    yield pair[0], pair[1]
