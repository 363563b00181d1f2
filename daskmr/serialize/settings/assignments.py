"""The options of libraries that the script sets by assigning them, as in ``mp.dps = 50``.

A library does not say which of its variables are options, or what they were at first. So they are
found in the user's source. Each travels with the value that it has now, and so a line that never
ran, or that only looks like an assignment, does no harm.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from daskmr.errors import ClusterError
from daskmr.serialize.inspection import is_users, users_modules
from daskmr.serialize.state.fingerprints import is_scalar

#: A module's name, and the attributes that lead from it to an option.
Option = tuple[str, ...]

#: It passes over a line of comment, and over ``f"{mp.eps=}"``, which only reads.
_TARGET = re.compile(r"(?m)^[ \t]*#.*|(?<![\w.{])(\w+(?:\.\w+)+)[ \t]*[-+*/|]?=(?!=)")
#: The table of settings has the options of these, and some describe the script's machine.
_LEFT_OUT = sys.stdlib_module_names | {"__main__", "daskmr", "pandas"}
_ABSENT: Any = object()

#: On a worker: what each option was before any task that could have changed it.
_at_first: dict[Option, str] = {}


@lru_cache(maxsize=4096)
def _in_file(path: str, changed: int) -> list[list[str]]:
    return _in_text(Path(path).read_text("utf-8", "replace"))


def _in_text(source: str) -> list[list[str]]:
    return [target.split(".") for target in dict.fromkeys(_TARGET.findall(source)) if target]


def _targets(members: dict[str, Any]) -> list[list[str]]:
    """Return the dotted names that are assigned in the source of a module, or in a notebook."""
    try:
        if "get_ipython" in members:
            return _in_text("\n".join(members["In"]))
        return _in_file(members["__file__"], os.stat(members["__file__"]).st_mtime_ns)
    except (KeyError, TypeError, OSError):
        return []


def _address(value: object, is_wanted: Callable[[str], bool]) -> Option | None:
    """Say where a library's module, or a class or an object that one holds, can be found."""
    definition: Any = value if issubclass(type(value), type | ModuleType) else type(value)
    is_module = issubclass(type(value), ModuleType)
    home = str(definition.__name__ if is_module else definition.__module__)
    package = home.partition(".")[0]
    if package in _LEFT_OUT or not is_wanted(package) or is_users(sys.modules.get(package)):
        return None
    if is_module:
        return (home,)
    for name in home, package:
        for key, member in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
            if member is value:
                return name, key
    return None


def _is_plain(value: object) -> bool:
    if type(value) in (tuple, list, set, dict):
        items: Any = value
        return all(map(_is_plain, items.items() if type(value) is dict else items))
    return is_scalar(value)


def assigned(is_wanted: Callable[[str], bool]) -> dict[Option, Any]:
    """In the driver: return the plain values of such options, of the packages that are wanted."""
    found = {}
    for module in [sys.modules["__main__"], *users_modules().values()]:
        members = vars(module)
        for name, *attributes in _targets(members):
            if name in members and (address := _address(members[name], is_wanted)):
                with suppress(Exception):  # There may be no such attribute.
                    if _is_plain(value := reduce(getattr, attributes, members[name])):
                        found[*address, *attributes] = value
    return dict(sorted(found.items()))


def assign(option: Option, value: object, stack: ExitStack) -> None:
    """On a worker: give an option the script's ``value``, until ``stack`` is unwound."""
    module, *path, name = option
    try:
        owner = reduce(getattr, path, import_module(module))
        before = getattr(owner, name, _ABSENT)
        # The assignment may be in a loader, which ran only here, and must not be undone.
        if repr(value) != _at_first.setdefault(option, repr(before)):
            setattr(owner, name, value)
            if before is _ABSENT:
                stack.callback(delattr, owner, name)
            else:
                stack.callback(setattr, owner, name, before)
    except ImportError:
        pass  # Then no callback uses it, or else that will say so.
    except Exception as error:
        raise ClusterError(
            f"a worker cannot take on the script's {'.'.join(option)}: {error!r}. Make that "
            "possible on the workers, or undo the setting before the job runs"
        ) from None
