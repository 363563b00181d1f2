"""The script's warning filters on a worker, and the warnings that pass them.

Categories travel as names, both ways. A filter for a library's category then costs no import, and
one for the user's own category matches the copy of that class which a task has.
"""

from __future__ import annotations

import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from daskmr.serialize.settings.messages import Outbox
from daskmr.serialize.settings.threads import is_the_workers_own, this_thread

#: For each file, the warnings from workers that the driver has shown.
_registries: dict[str, dict[Any, Any]] = {}


class _Name(NamedTuple):
    """The name of a category. It unpickles as a class that a filter can use in its place."""

    module: str
    name: str

    @classmethod
    def of(cls, category: type) -> _Name:
        return cls(category.__module__, category.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _stand_in, tuple(self)


class _MatchesByName(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _Name.of(cls) in map(_Name.of, category.__mro__)


@functools.cache
def _stand_in(module: str, name: str) -> type:
    return _MatchesByName(name, (Warning,), {"__module__": module})


class _MatchesByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return this_thread.repeating_import or is_the_workers_own()


class _NotTheScripts(Warning, metaclass=_MatchesByThread):
    """Matches the warnings that the script would not get if it ran the task itself."""


def get_filters(_: object) -> dict[str, Any]:
    """Return this process's filters."""
    return {"filters": list(warnings.filters)}


def set_filters(_: object, changes: dict[str, Any]) -> None:
    """Replace this process's filters."""
    warnings.resetwarnings()
    warnings.filters.extend(changes["filters"])  # type: ignore[attr-defined]


def filters_for_workers(items: dict[str, Any]) -> dict[str, Any]:
    """Return the script's filters in the form that travels."""
    filters: list[Any] = [("ignore", None, _NotTheScripts, None, 0)]
    for action, text, category, *place in items["filters"]:
        for each in category if isinstance(category, tuple) else [category]:
            is_known = each.__module__ == "builtins"
            filters.append((action, text, each if is_known else _Name.of(each), *place))
    return {"filters": filters}


def _forward(
    show_here: Callable[..., None],
    message: Warning | str,
    category: type,
    file: str,
    line: int,
    *rest: Any,
) -> None:
    outbox = Outbox.of_this_thread()
    if outbox is None:
        show_here(message, category, file, line, *rest)
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    variables = next((at.f_globals for at in frames if at.f_code.co_filename == file), {})
    fields = {"text": str(message), "file": file, "line": line, "module": variables.get("__name__")}
    names = [_Name.of(base) for base in category.__mro__ if issubclass(base, Warning)]
    outbox.post("warning", lambda: fields | {"categories": names})


@contextmanager
def forwarding() -> Iterator[None]:
    """On a worker: forward the warnings that would be shown."""
    before = warnings.showwarning
    warnings.showwarning = functools.partial(_forward, before)
    try:
        yield
    finally:
        warnings.showwarning = before


def _subclasses(category: Any) -> Iterator[type]:
    yield category
    if type(category) is not _MatchesByName:
        for subclass in reversed(category.__subclasses__()):
            yield from _subclasses(subclass)


@functools.cache
def _new_category(name: _Name, base: type) -> type:
    return type(name.name, (base,), {"__module__": name.module, "__str__": Warning.__str__})


def _category(names: list[_Name]) -> Any:
    """Return the class with the first of these names. The others are its bases."""
    for known in _subclasses(Warning):
        if _Name.of(known) == names[0] and type(known) is not _MatchesByName:
            return known
    return _new_category(names[0], _category(names[1:]))


def show_warning(text: str, file: str, line: int, module: str | None, categories: Any) -> None:
    """In the driver: issue a worker's warning. The filters run again, and so drop any repeat."""
    category = _category([_Name(*name) for name in categories])
    # Only the text has come, which will not do for the category's own `__init__` or `__str__`.
    if category.__str__ is not Warning.__str__:
        category = _new_category(_Name.of(category), category)
    message = Warning.__new__(category, text)
    try:
        registry = _registries.setdefault(file, {})
        warnings.warn_explicit(message, category, file, line, module or file, registry)
    except Warning:
        # The callback has a filter of its own, or this would have been an error on the worker.
        warnings.showwarning(message, category, file, line)
