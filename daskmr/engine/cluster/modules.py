"""The user's modules that a job imports while it runs, carried along with its code.

Functions and classes travel by value, so most jobs need no module. One does if a callback has an
``import`` in its body, or if a module holds something that cannot be pickled. The source of those,
and of the user's modules that they import, is put ahead of the pickled stage. Whichever worker gets
the stage has them, however late it joined.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import linecache
import os
import pickle
import sys
import threading
import types
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from itertools import starmap
from typing import NamedTuple

from daskmr import side_files
from daskmr.mounts import visible_path
from daskmr.portable import Needs, imported_names, is_users

THIS_PROCESS = uuid.uuid4().hex
_MARK = b"modules:"

#: The names of the modules that this process has sent to any cluster.
_sent: set[str] = set()


class _Module(NamedTuple):
    #: None for a folder without ``__init__.py``.
    file: str | None
    source: bytes
    #: Where its submodules are, if it is a package.
    folders: list[str] | None
    #: Those that it makes as it is imported.
    side_files: bytes = b""


@functools.lru_cache(maxsize=256)
def _imports_in_source(source: bytes, package: str) -> frozenset[str]:
    try:
        return imported_names(compile(source, "<module>", "exec", dont_inherit=True), package)
    except (SyntaxError, ValueError):  # The import will say so, if it is ever reached.
        return frozenset()


def _find(name: str, parent: _Module | None) -> _Module | None:
    """Return a module of the user's own, without running it or its package."""
    try:
        spec = (
            PathFinder.find_spec(name, parent.folders) if parent else importlib.util.find_spec(name)
        )
        if spec is None:
            return None
        folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
    except (ImportError, ValueError, KeyError):
        # A folder within a package that has not been imported has no search path yet.
        inside = [
            os.path.join(top, name.rpartition(".")[2]) for top in (parent and parent.folders) or ()
        ]
        folders = list(filter(os.path.isdir, inside))
        return _Module(None, b"", folders) if folders else None
    sample = types.ModuleType(name)
    sample.__file__ = spec.origin or os.path.join(next(iter(folders or ()), ""), "__init__.py")
    if not is_users(sample) or name == "daskmr":
        return None
    if spec.origin is None:
        return _Module(None, b"", folders)
    try:
        with open(spec.origin, "rb") as file:
            return _Module(spec.origin, file.read(), folders, side_files.pack(name))
    except OSError:
        return None


def _collect(names: Iterable[str]) -> dict[str, _Module | None]:
    """Return the modules that importing ``names`` takes, and None for any that no longer is."""
    found: dict[str, _Module | None] = {"__main__": None}
    waiting = list(names)

    def visit(name: str) -> _Module | None:
        if name not in found:
            above = name.rpartition(".")[0]
            parent = visit(above) if above else None
            is_inside = not above or (parent is not None and parent.folders)
            module = found[name] = _find(name, parent) if is_inside else None
            if module is not None:
                waiting.extend(_imports_in_source(module.source, name if module.folders else above))
        return found[name]

    while waiting:
        name = waiting.pop()
        if all(part.isidentifier() for part in name.split(".")):
            visit(name)
    _sent.update([name for name, module in found.items() if module is not None])
    return {name: module for name, module in found.items() if name in _sent}


def with_modules(code: bytes, needs: Needs) -> bytes:
    """In the driver: put the modules that pickled ``code`` needs ahead of it."""
    modules = _collect(needs.modules.union(*starmap(imported_names, needs.functions)))
    if not modules:
        return code
    bundle = pickle.dumps(modules)
    return b"".join((_MARK, len(bundle).to_bytes(8), bundle, code))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules that jobs have brought, ahead of any that the worker has itself."""

    def __init__(self) -> None:
        self.modules: dict[str, _Module] = {}
        self._driver = ""
        self._tasks = 0
        self._lock = threading.Lock()

    def enter(self, driver: str, brought: dict[str, _Module | None]) -> None:
        """Take in the modules of a task that is starting."""
        with self._lock:
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            # Another program's modules would hide installed ones, and keep its variables.
            kept = self.modules if driver == self._driver or self._tasks else {}
            merged = {name: module for name, module in (kept | brought).items() if module}
            stale = merged.keys() - self.modules.keys()
            if kept is not self.modules or any(merged.get(name) != kept[name] for name in kept):
                # Those that are the same may still refer to an old version of one that is not.
                stale |= self.modules.keys()
            for name in stale:
                sys.modules.pop(name, None)
                side_files.forget(name)
            self.modules, self._driver = merged, driver
            self._tasks += 1

    def leave(self) -> None:
        """Note that a task has ended."""
        with self._lock:
            self._tasks -= 1

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None:
            return None
        spec = ModuleSpec(name, self, origin=module.file and visible_path(module.file))
        spec.has_location = module.file is not None
        if module.folders is not None:
            # Compiled submodules do not travel, but the worker may have its own.
            own = PathFinder.find_spec(name, path)
            spec.submodule_search_locations = [
                *map(visible_path, module.folders),
                *((own and own.submodule_search_locations) or ()),
            ]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        file, source, _, packed = self.modules[module.__name__]
        if file is not None:
            side_files.unpack(module.__name__, packed)
            lines = importlib.util.decode_source(source).splitlines(keepends=True)
            linecache.cache[file] = len(source), None, lines, file
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))


_importer = _Importer()


@contextmanager
def modules_of(driver: str, code: bytes) -> Iterator[bytes]:
    """On a worker: let the block import the modules in ``code``, and give it the pickled stage."""
    modules = {}
    if code.startswith(_MARK):
        start = len(_MARK) + 8
        end = start + int.from_bytes(code[len(_MARK) : start])
        modules, code = pickle.loads(code[start:end]), code[end:]
    _importer.enter(driver, {} if driver == THIS_PROCESS else modules)
    try:
        yield code
    finally:
        _importer.leave()
