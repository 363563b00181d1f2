"""Which modules are the user's own, which of them some code imports, and their variables."""

from __future__ import annotations

import dis
import functools
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

_INSTALLED = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


class Needs(NamedTuple):
    """What pickled code may import on a worker."""

    #: The modules that it names instead of carrying them.
    modules: set[str]
    #: The bytecode of each of the user's functions, and the package of its relative imports.
    functions: set[tuple[types.CodeType, str]]


def _is_users_file(path: object) -> bool:
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and not path.startswith(_INSTALLED)
        and "site-packages" not in path
        and "dist-packages" not in path
    )


def is_users(module: object) -> bool:
    """Tell whether ``module`` is Python source of the user's own, rather than installed."""
    return isinstance(module, types.ModuleType) and _is_users_file(vars(module).get("__file__"))


def is_importable(name: str) -> bool:
    """Tell whether another process, with this one's path, would find the user's module ``name``."""
    top = name.partition(".")[0]
    if top == "__main__" or (name in sys.modules and not is_users(sys.modules[name])):
        return False
    spec = None if top in sys.stdlib_module_names else PathFinder.find_spec(top)
    return spec is not None and (spec.origin is None or _is_users_file(spec.origin))


@functools.lru_cache(maxsize=1024)
def imported_names(code: types.CodeType, package: str) -> frozenset[str]:
    """Return the names that ``code`` may import. Some are not modules."""
    names: set[str] = set()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:]):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                names |= {name, *(f"{name}.{member}" for member in members.argval or ())}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= imported_names(constant, package)
        elif isinstance(constant, str) and {"import_module", "__import__"} & set(code.co_names):
            names.add(constant)
    return frozenset(names)


def variables(names: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield ``(module, name, value)`` for the data in these modules, and in those that they use."""
    waiting, seen = list(names), set()
    while waiting:
        module = waiting.pop()
        if module in seen or module not in sys.modules or not is_importable(module):
            continue
        seen.add(module)
        for name, value in list(vars(sys.modules[module]).items()):
            if isinstance(value, types.ModuleType):
                waiting.append(value.__name__)
            elif callable(value):
                waiting.append(getattr(value, "__module__", None) or module)
            # A bare object is a marker, which its copy could not stand in for.
            elif not name.startswith("__") and type(value) is not object:
                yield module, name, value
