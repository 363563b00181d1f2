"""Telling the user's code from that of libraries, and reading what it names and imports."""

from __future__ import annotations

import dis
import functools
import importlib.util
import operator
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from itertools import compress, starmap
from typing import Any, Generic, NamedTuple

# The standard library and daskmr, spelled as in the names of their files. `sysconfig` may give
# another spelling, if there is a link on the way.
_INSTALLED = (
    os.path.dirname(functools.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen ",
)
_IMPORTERS = frozenset({"import_module", "__import__"})
#: The members of a module that each process has its own of.
_SET_BY_PYTHON = frozenset(
    {*vars(types.ModuleType("")), "__file__", "__path__", "__cached__", "__builtins__"}
    | {"__annotations__", "__conditional_annotations__", "__warningregistry__"}
)

#: The type of a function that has ``functools.cache``.
CachedFunction = type(functools.cache(len))
#: The code of a function that has ``functools.singledispatch``.
DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


class Needs(NamedTuple):
    """What pickled code may import on a worker."""

    #: The modules that it names instead of carrying them.
    modules: set[str]
    #: The bytecode of each of the user's functions, and the package of its relative imports.
    functions: set[tuple[types.CodeType, str]]

    def imported(self) -> set[str]:
        """Return the names of all that it may import. Some are not modules."""
        return self.modules.union(*starmap(imported_names, self.functions))


def is_installed(path: str) -> bool:
    """Tell whether the code at ``path`` is part of Python or of an installed package."""
    return path.startswith(_INSTALLED) or "site-packages" in path or "dist-packages" in path


def _is_users_file(path: object) -> bool:
    return isinstance(path, str) and path.endswith(".py") and not is_installed(path)


def _has_users_folder(search_path: Iterable[object] | None) -> bool:
    return not all(is_installed(str(folder)) for folder in search_path or ())


def is_users(module: object) -> bool:
    """Tell whether ``module`` is the user's own Python source, or a folder of that."""
    if not isinstance(module, types.ModuleType):
        return False
    if (path := vars(module).get("__file__")) is not None:
        return _is_users_file(path)
    # It may be a folder without `__init__.py`, whose search path needs a parent that has gone.
    with suppress(KeyError, TypeError):
        return _has_users_folder(vars(module).get("__path__"))
    return False


class _LastLook:
    """What was last found in ``sys.modules``.

    A script may have thousands of modules, and each stage and task asks about them several times.
    To look into them all takes longer than a small stage does.
    """

    #: The modules, and whether each is the user's.
    found: tuple[list[types.ModuleType], list[bool]] = [], []
    names: _ModuleNames | None = None


class _ModuleNames:
    """The names of the imported modules, and their positions by word and by package."""

    def __init__(self, names: list[str]) -> None:
        self.all = names
        self.by_word: dict[str, list[int]] = {}
        self.by_package: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self.by_package.setdefault(name.partition(".")[0], []).append(position)
            for word in name, name.rpartition(".")[2]:
                self.by_word.setdefault(word, []).append(position)


def users_modules() -> dict[str, types.ModuleType]:
    """Return the user's own modules, by the names that they are imported under."""
    modules, (seen, are_users) = sys.modules.copy(), _LastLook.found
    if len(modules) != len(seen) or not all(map(operator.is_, modules.values(), seen)):
        are_users = list(map(is_users, modules.values()))
        _LastLook.found = list(modules.values()), are_users
    return dict(compress(modules.items(), are_users))


def modules_named(words: Iterable[str], packages: Callable[[str], bool] | None = None) -> list[str]:
    """Return the imported modules whose names, or the last parts of those, are among ``words``.

    Add all those in the packages for whose names ``packages`` is true.
    """
    imported, names = list(sys.modules), _LastLook.names
    if names is None or names.all != imported:
        names = _LastLook.names = _ModuleNames(imported)
    positions = {n for word in words for n in names.by_word.get(word, ())}
    if packages:
        positions.update(*map(names.by_package.__getitem__, filter(packages, names.by_package)))
    return [imported[n] for n in sorted(positions)]


def is_users_spec(spec: ModuleSpec) -> bool:
    """Tell whether a module, which need not have been imported, is the user's own."""
    if spec.origin is None:  # It is a folder without `__init__.py`.
        return _has_users_folder(spec.submodule_search_locations)
    return _is_users_file(spec.origin)


def is_special(name: object, mark: str = "__") -> bool:
    """Tell whether ``name`` has ``mark`` at both ends, as those of Python and of enums do."""
    return isinstance(name, str) and name.startswith(mark) and name.endswith(mark)


def is_users_definition(definition: Any) -> bool:
    """Tell whether a class or a function is the user's own, rather than a library's."""
    module = getattr(definition, "__module__", None)
    return module == "__main__" or module not in sys.modules or is_users(sys.modules[module])


def is_written_in_c(cls: type) -> bool:
    """Tell whether ``cls`` has a compiled base, so that its objects hold more than attributes."""
    immutable = 1 << 8  # Only a compiled class has this flag.
    return any(base.__flags__ & immutable and base is not Generic for base in cls.__mro__[:-1])


def is_importable(name: str) -> bool:
    """Tell whether another process, with this one's path, would find the user's module ``name``."""
    top = name.partition(".")[0]
    if top == "__main__" or (name in sys.modules and not is_users(sys.modules[name])):
        return False
    spec = None if top in sys.stdlib_module_names else PathFinder.find_spec(top)
    return spec is not None and is_users_spec(spec)


def codes_in(*codes: types.CodeType) -> Iterator[types.CodeType]:
    """Yield ``codes``, and the code of each function or comprehension inside them."""
    for code in codes:
        yield code
        yield from codes_in(*(each for each in code.co_consts if type(each) is types.CodeType))


def names_in(code: types.CodeType) -> dict[str, None]:
    """Return the names of the globals and attributes in ``code`` and inside it, in their order."""
    return dict.fromkeys(name for each in codes_in(code) for name in each.co_names)


def closure_of(fn: types.FunctionType) -> dict[str, Any]:
    """Return the variables of a function's closure that have values."""
    cells = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or ()):
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells


def imported_names(code: types.CodeType, package: str) -> frozenset[str]:
    """Return the names that ``code`` may import. Some are not modules."""
    names, is_computed = _read_imports(code, package)
    if is_computed:
        # Any of the user's modules may be meant, and its variables must be the script's.
        return names.union(users_modules())
    return names


@functools.lru_cache(maxsize=1024)
def _read_imports(outer: types.CodeType, package: str) -> tuple[frozenset[str], bool]:
    """Return the names that some code imports, and whether it may compute others."""
    names: set[str] = set()
    is_computed = False
    for code in codes_in(outer):
        names.update(_in_statements(code, package))
        if not _IMPORTERS.isdisjoint(code.co_names):
            strings = {constant for constant in code.co_consts if isinstance(constant, str)}
            names |= strings
            is_computed |= not any(map(_is_a_module, strings))
    return frozenset(names), is_computed


def _is_a_module(name: str) -> bool:
    parts = name.split(".")
    if not all(map(str.isidentifier, parts)):
        return False
    return parts[0] in sys.modules or importlib.util.find_spec(parts[0]) is not None


def _in_statements(code: types.CodeType, package: str) -> Iterator[str]:
    """Yield the names in import statements. Where the bytecode is unfamiliar, yield too many."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        if "IMPORT" not in step.opname or step.opname in ("IMPORT_FROM", "IMPORT_STAR"):
            continue
        # The number of leading dots and the names after `import` are loaded just before it.
        match [before.argval for before in steps[position - 2 : position]], step.argval:
            case [int(level), tuple() | None as members], str(module):
                spellings = ["." * level + module]
            case _:
                levels, members = range(package.count(".") + 2), code.co_names
                spellings = ["." * level + name for level in levels for name in ("", *members)]
        for spelling in filter(None, spellings):
            with suppress(ImportError):
                name = importlib.util.resolve_name(spelling, package)
                yield from (name, *(f"{name}.{member}" for member in members or ()))


def modules_used(names: Iterable[str]) -> Iterator[str]:
    """Yield the names of the user's imported modules among these, and of those that they use."""
    waiting, seen = list(names), set()
    while waiting:
        module = waiting.pop()
        if module in seen or module not in sys.modules or not is_importable(module):
            continue
        seen.add(module)
        yield module
        for value in list(vars(sys.modules[module]).values()):
            if isinstance(value, types.ModuleType):
                waiting.append(value.__name__)
            elif callable(value):
                waiting.append(getattr(value, "__module__", None) or module)


def module_data(names: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield ``(module, name, value)`` for the data in these modules, and in those that they use."""
    for module in modules_used(names):
        for name, value in list(vars(sys.modules[module]).items()):
            if not (
                name in _SET_BY_PYTHON or callable(value) or isinstance(value, types.ModuleType)
            ):
                yield module, name, value


def has_placeholder(callee: object) -> bool:
    """Tell whether ``callee`` is a ``partial`` that leaves gaps among its arguments."""
    gap = getattr(functools, "Placeholder", object())  # It is new in Python 3.14.
    return type(callee) is functools.partial and any(value is gap for value in callee.args)
