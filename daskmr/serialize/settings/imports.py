"""The imports that a task makes on a worker.

The user's modules belong to one run. They stay imported between its tasks, and no other run sees
them. An import may also change settings, or bring in a library whose settings are waiting for it.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from daskmr.serialize.modules import is_installed
from daskmr.serialize.settings.modules import Loader, Module
from daskmr.serialize.settings.table import MODULES
from daskmr.serialize.settings.threads import is_the_workers_own, this_thread

#: Takes the name of a module, and whether it is the user's. Surrounds the running of that module.
Watch = Callable[[str, bool], AbstractContextManager[None]]


class Imports:
    """The user's modules of one run."""

    def __init__(self, local: bool, optimize: int, watch: Watch) -> None:
        self._local = local
        self._optimize = optimize
        self._watch = watch
        self._brought: dict[str, Module] = {}
        #: The names that the run has claimed, with their modules while it is not running.
        self._own: dict[str, types.ModuleType | None] = {}
        #: What the worker itself had under those names.
        self._hidden: dict[str, types.ModuleType] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the run's modules in ``sys.modules`` for the block."""
        if _finder not in sys.meta_path:
            # It stays, since another thread may be going through the list.
            sys.meta_path.insert(0, _finder)
        for name, module in self._own.items():
            self._claim(name)
            if module is not None:
                sys.modules[name] = module
        _finder.imports = self
        try:
            yield
        finally:
            _finder.imports = None
            self._own = {name: sys.modules.pop(name, None) for name in list(self._own)}
            sys.modules.update(self._hidden)
            self._hidden.clear()

    def bring(self, modules: dict[str, Module]) -> None:
        """While active: take in the modules that came with a stage."""
        for name in modules.keys() - self._own.keys():
            self._claim(name)
            self._own[name] = None
        self._brought |= modules

    def _claim(self, name: str) -> None:
        if name in sys.modules:
            self._hidden[name] = sys.modules.pop(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        """Find a module as Python would, and arrange to watch it run."""
        spec: Any
        if name in self._brought:
            spec = Loader(self._brought[name], self._optimize).spec(name, path)
        else:
            others = (finder for finder in sys.meta_path if finder is not _finder)
            specs = (finder.find_spec(name, path, target) for finder in others)
            spec = next(filter(None, specs), None)
            if spec is not None and self._local:
                self._note(spec)
        is_users = name in self._own
        # What a library imports in turn is part of its own import.
        is_watched = is_users or name in MODULES or not this_thread.in_library
        if is_watched and spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Watched(spec.loader, partial(self._watch, name, is_users))
        return spec  # type: ignore[no-any-return]

    def _note(self, spec: ModuleSpec) -> None:
        """Claim a module that a local worker has found on its disk, if it is the user's."""
        top = spec.name.partition(".")[0]
        if isinstance(spec.loader, ExtensionFileLoader):
            # Compiled code cannot be imported twice, so its whole package stays with the worker.
            for name in list(self._own) if top in self._own else ():
                if name.partition(".")[0] == top and name not in self._brought:
                    del self._own[name]
        elif _is_users(spec) and spec.name not in sys.modules and top in (spec.name, *self._own):
            self._own.setdefault(spec.name)


def _is_users(spec: ModuleSpec) -> bool:
    if spec.origin is None:  # A folder without `__init__.py`.
        return any(not is_installed(folder) for folder in spec.submodule_search_locations or ())
    return spec.origin.endswith(".py") and not is_installed(spec.origin)


class _Watched:
    """A loader that runs its module within a context manager, and then steps aside."""

    def __init__(self, loader: Any, watch: Callable[[], AbstractContextManager[None]]) -> None:
        self._loader = loader
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if getattr(module.__spec__, "loader", None) is self:
            module.__loader__ = module.__spec__.loader = self._loader
        with self._watch():
            self._loader.exec_module(module)


class _Finder:
    """Passes the imports of a task to its run."""

    imports: Imports | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        imports = self.imports
        return (
            imports.find_spec(name, path, target) if imports and not is_the_workers_own() else None
        )


_finder = _Finder()
