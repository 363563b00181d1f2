"""Make ``import mrjob`` give ``daskmr.mrjob``, so that a script runs with no change at all."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import daskmr.mrjob


class Alias:
    """The import hook. Unpickling it installs it, which is how it reaches the workers."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "mrjob":
            return None
        if module and module not in daskmr.mrjob.MODULES:
            known = ", ".join(daskmr.mrjob.MODULES)
            raise ModuleNotFoundError(f"daskmr has no {name}; of mrjob it has {known}", name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a blank module, which ``exec_module`` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"daskmr.{module.__name__}")

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


_ALIAS = Alias()


def install() -> Alias:
    """From now on, resolve ``mrjob`` and its modules to daskmr's, here and in each job's workers.

    It hides an installed mrjob, loads nothing yet, and may be called again.
    """
    if not installed():
        for name in [name for name in sys.modules if name.partition(".")[0] == "mrjob"]:
            del sys.modules[name]
        sys.meta_path.insert(0, _ALIAS)
    return _ALIAS


def installed() -> Alias | None:
    """Return the hook if it is in force."""
    return _ALIAS if _ALIAS in sys.meta_path else None
