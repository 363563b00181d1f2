"""Letting ``pickle``, in a task, find the user's classes under their names.

They reach a worker as copies that no module holds, while ``pickle`` writes a class as its name.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from types import ModuleType
from typing import Any

from daskmr.mrjob.protocol import PickleProtocol, PickleValueProtocol
from daskmr.serialize import is_users

_LIBRARIES = frozenset({"_pickle", "dill", "joblib", "pickle", "shelve"})


def classes_to_name(job: type, protocols: Iterable[Any]) -> tuple[type, ...]:
    """Return the classes around ``job``, if its file or one of its ``protocols`` pickles."""
    homes = {base.__module__ for base in job.__mro__ if _is_own(base)}
    found = [value for home in sorted(homes) for value in _variables(sys.modules[home])]
    found += [value for module in filter(is_users, found) for value in _variables(module)]
    pickles = any(isinstance(item, PickleProtocol | PickleValueProtocol) for item in protocols)
    if not pickles and _LIBRARIES.isdisjoint(_packages(found)):
        return ()
    return tuple(item for item in found if isinstance(item, type) and _is_own(item))


def name_classes(classes: Iterable[type], stack: ExitStack) -> None:
    """Put each class in its module, until ``stack`` is unwound."""
    for cls in classes:
        try:
            variables = vars(import_module(cls.__module__))
        except Exception:  # The worker may lack the file, or one that the module opens.
            variables = vars(sys.modules.setdefault(cls.__module__, ModuleType(cls.__module__)))
            stack.callback(sys.modules.pop, cls.__module__)
        name = cls.__qualname__
        if name in variables:
            stack.callback(variables.update, {name: variables[name]})
        else:
            stack.callback(variables.pop, name)
        variables[name] = cls


def _is_own(cls: type) -> bool:
    return cls.__module__ == "__main__" or is_users(sys.modules.get(cls.__module__))


def _variables(module: ModuleType) -> list[Any]:
    return list(vars(module).values())


def _packages(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, ModuleType):
            yield value.__name__.partition(".")[0]
        elif callable(value):
            yield str(getattr(value, "__module__", "")).partition(".")[0]
