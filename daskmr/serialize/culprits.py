"""Finding what keeps an object from being pickled."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import Any

from daskmr.errors import shorten
from daskmr.serialize.code import pickle_definitions
from daskmr.serialize.inspection import closure_of, names_in


def _members(obj: Any) -> Iterator[tuple[str, Any]]:
    """Yield what ``obj`` drags into a pickle, each with the text that extends a path to it.

    Text that starts with a space is a variable's name, which starts the path anew.
    """
    if isinstance(obj, types.MethodType):
        yield " self", obj.__self__
        yield "", obj.__func__
    elif isinstance(obj, types.FunctionType):
        yield from ((f" {name}", value) for name, value in closure_of(obj).items())
        names = names_in(obj.__code__)
        yield from ((f" {n}", obj.__globals__[n]) for n in names if n in obj.__globals__)
        yield from ((" a default argument", value) for value in obj.__defaults__ or ())
    elif isinstance(obj, functools.partial):
        yield from (("", obj.func), (" args", obj.args), (" keywords", obj.keywords))
    elif isinstance(obj, dict):
        yield from ((f"[{shorten(key)}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple):
        yield from ((f"[{index}]", value) for index, value in enumerate(obj))
    else:
        for name, value in getattr(obj, "__dict__", {}).items():
            if not name.startswith("__") and not hasattr(type(value), "__set__"):
                yield f".{name}", value


def find_unpicklable(obj: Any) -> tuple[str, Any]:
    """Return the innermost thing in ``obj`` that cannot be pickled, and its name in the code."""
    path, seen = "", {id(obj)}
    while True:
        for name, member in _members(obj):
            if id(member) in seen:
                continue
            try:
                pickle_definitions(member)
            except Exception:
                path = name[1:] if name.startswith(" ") else path + name
                obj = member
                seen.add(id(obj))
                break
        else:
            return path.lstrip("."), obj
