"""The user's modules that a job imports while it runs, carried along with its code.

Functions and classes travel by value, so most jobs need no module. One does if a callback has an
``import`` in its body, or if a module holds something that cannot be pickled. The source of those,
and of the user's modules that they import, is put ahead of the pickled stage. Whichever worker gets
the stage has them, however late it joined.
"""

from __future__ import annotations

import functools
import importlib.util
import linecache
import os
import pickle
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

from daskmr.core.mounts import visible_path
from daskmr.serialize import side_files
from daskmr.serialize.inspection import Needs, imported_names, is_users_spec

_MARK = b"modules:"


class Module(NamedTuple):
    """One of the user's modules, as it travels."""

    #: None for a folder without ``__init__.py``.
    file: str | None
    source: bytes
    #: Where its submodules are, if it is a package.
    folders: list[str] | None
    #: Those that it makes as it is imported.
    side_files: bytes = b""

    def code(self) -> types.CodeType:
        """Return its bytecode, to see what it names."""
        return _compiled(self.source)


@functools.lru_cache(maxsize=256)
def _compiled(source: bytes) -> types.CodeType:
    try:
        return compile(source, "<module>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # The import will say so, if it is ever reached.
        return _compiled(b"")


def _find(name: str, parent: Module | None) -> Module | None:
    """Return a module of the user's own, without running it or its package."""
    path = parent and parent.folders
    try:
        spec = PathFinder.find_spec(name, path) if path else importlib.util.find_spec(name)
        if spec is None or name == "daskmr" or not is_users_spec(spec):
            return None
        folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
        if spec.origin is None:
            return Module(None, b"", folders)
        with open(spec.origin, "rb") as file:
            return Module(spec.origin, file.read(), folders, side_files.pack(name))
    except (ImportError, ValueError, KeyError, OSError):
        # A folder within a package that has not been imported has no search path yet.
        inside = (os.path.join(top, name.rpartition(".")[2]) for top in path or ())
        folders = list(filter(os.path.isdir, inside))
        return Module(None, b"", folders) if folders else None


def collect(needs: Needs) -> dict[str, Module]:
    """In the driver: return the user's modules that pickled code may import."""
    found: dict[str, Module | None] = {"__main__": None}
    waiting = list(needs.imported())

    def visit(name: str) -> Module | None:
        if name not in found:
            above = name.rpartition(".")[0]
            parent = visit(above) if above else None
            is_inside = not above or (parent is not None and parent.folders)
            module = found[name] = _find(name, parent) if is_inside else None
            if module is not None:
                waiting.extend(imported_names(module.code(), name if module.folders else above))
        return found[name]

    while waiting:
        name = waiting.pop()
        if all(part.isidentifier() for part in name.split(".")):
            visit(name)
    return {name: module for name, module in found.items() if module is not None}


def with_modules(code: bytes, modules: dict[str, Module]) -> bytes:
    """In the driver: put ``modules`` ahead of the pickled stage ``code``."""
    if not modules:
        return code
    bundle = pickle.dumps(modules)
    return b"".join((_MARK, len(bundle).to_bytes(8), bundle, code))


def split_off(code: bytes) -> tuple[dict[str, Module], bytes]:
    """On a worker: undo ``with_modules``."""
    if not code.startswith(_MARK):
        return {}, code
    start = len(_MARK) + 8
    end = start + int.from_bytes(code[len(_MARK) : start])
    return pickle.loads(code[start:end]), code[end:]


class Loader:
    """Imports a module that a job has brought, as Python with ``-O`` at that level would."""

    def __init__(self, module: Module, optimize: int) -> None:
        self._module = module
        self._optimize = optimize

    def spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec:
        """Return what Python needs to import the module."""
        file, folders = self._module.file, self._module.folders
        spec = ModuleSpec(name, self, origin=file and visible_path(file))  # type: ignore[arg-type]
        spec.has_location = file is not None
        if folders is not None:
            # Compiled submodules do not travel, but the worker may have its own.
            own = PathFinder.find_spec(name, path)
            spec.submodule_search_locations = [
                *map(visible_path, folders),
                *((own and own.submodule_search_locations) or ()),
            ]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a blank module."""

    def exec_module(self, module: types.ModuleType) -> None:
        file, source, _, packed = self._module
        if file is not None:
            lines = importlib.util.decode_source(source).splitlines(keepends=True)
            linecache.cache[file] = len(source), None, lines, file
            code = compile(source, file, "exec", dont_inherit=True, optimize=self._optimize)
            side_files.unpack(module.__name__, packed)
            try:
                exec(code, vars(module))
            finally:
                side_files.forget(module.__name__)
