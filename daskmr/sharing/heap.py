"""The objects that callbacks can reach: those that exist already, and those they would make."""

from __future__ import annotations

import builtins
import dis
import importlib
import importlib.util
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from daskmr.sharing.values import (
    NOTHING,
    Body,
    Made,
    Parent,
    Part,
    Shared,
    Thing,
    Value,
    is_fixed,
)

#: So many objects of one type under one variable stand for all the others, as in a large table.
_SAMPLE = 24
#: About a second of work. Code that calls itself in many ways could take far longer.
_INSTRUCTIONS = 50_000
_SEQUENCES = (list, tuple, set, frozenset, deque)


class Heap:
    """Gives each object one ``Thing``, so that sets of them stop growing."""

    def __init__(self, packages: set[str], own: object) -> None:
        self.packages = packages
        self.own = own
        self.self = Made(-1, type(own), "self")
        #: The number of the callback that is being followed.
        self.now = 0
        #: Set when an object gains a part, which code that was walked earlier has not seen.
        self.grew = False
        #: The variables that have been read.
        self.names: set[str] = set()
        self._work_left = _INSTRUCTIONS
        self._shared: dict[int, Shared] = {}
        self._samples: dict[tuple[str, type], list[Shared]] = {}
        self._items: dict[Shared, Value] = {}
        self._made: dict[object, Made] = {}
        self._bodies: dict[object, Body] = {}

    def spend(self, instructions: int) -> None:
        """Count work, and give up once there has been too much."""
        self._work_left -= instructions
        if self._work_left < 0:
            raise RecursionError

    def is_users(self, module: str | None, file: str | None = None) -> bool:
        """Tell whether a module is the user's own, or in the same package as a callback."""
        package = (module or "").partition(".")[0]
        if package in self.packages:
            return True
        file = file or getattr(sys.modules.get(module or ""), "__file__", None)
        # Code that was typed in has no file, whichever module's name it runs under.
        is_ours = package == "daskmr" and not (file or "").startswith("<")
        if is_ours or package in sys.stdlib_module_names:
            return False
        return "site-packages" not in (file or "") and "dist-packages" not in (file or "")

    def shared(self, target: object, name: str) -> Value:
        """Return the thing for an existing object, which the variable ``name`` leads to."""
        self.names.add(name.partition(".")[0])
        if is_fixed(target):
            return NOTHING
        if target is self.own:
            return frozenset([self.self])
        if id(target) not in self._shared:
            sample = self._samples.setdefault((name, type(target)), [])
            if len(sample) >= _SAMPLE and not callable(target):
                return frozenset(sample[:1])
            sample.append(Shared(target, name))
            self._shared[id(target)] = sample[-1]
        return frozenset([self._shared[id(target)]])

    def part(self, whole: Shared) -> Value:
        """Return a stand-in for the parts of ``whole`` that cannot be listed."""
        known = self._samples.get((whole.name, Part))
        return frozenset(known) if known else self.shared(Part(), whole.name)

    def items(self, whole: Shared) -> Value:
        """Return the items of an existing container; those of a dict are its keys and values."""
        if whole not in self._items:
            target = whole.target
            if isinstance(target, dict | MappingProxyType):
                parts = (self._some(part, whole.name) for part in (target, target.values()))
                self._items[whole] = NOTHING.union(*parts)
            elif isinstance(target, _SEQUENCES):
                self._items[whole] = self._some(target, whole.name)
            elif getattr(target, "ndim", None) == 1 or hasattr(target, "typecode"):
                self._items[whole] = NOTHING
            else:
                self._items[whole] = NOTHING if callable(target) else self.part(whole)
        return self._items[whole]

    def _some(self, items: Any, name: str) -> Value:
        if len(items) > 10 * _SAMPLE:
            items = dict(zip(map(type, items), items)).values()
        return NOTHING.union(*(self.shared(item, name) for item in items))

    def made(self, site: object, items: Iterable[Thing] = (), cls: type | None = None) -> Made:
        """Return the thing for what the code at ``site`` makes, which now holds ``items`` too."""
        thing = self._made.setdefault((site, cls, self.now), Made(self.now, cls))
        self.grow(thing.items, items)
        return thing

    def inner(self, whole: Made) -> Made:
        """Return the stand-in for the parts of ``whole`` that no code here was seen to add."""
        if whole.inner is None:
            whole.inner = Made(whole.born)
            whole.inner.inner = whole.inner
        whole.inner.name = whole.name
        return whole.inner

    def grow(self, things: set[Thing], more: Iterable[Thing]) -> None:
        """Add to ``things``, and note if any was new."""
        size = len(things)
        things.update(more)
        self.grew |= len(things) > size

    def body(self, function: FunctionType) -> Body:
        """Return the body of a function that exists. Its default values are shared."""
        if function not in self._bodies:
            code = function.__code__
            positional = reversed(code.co_varnames[: code.co_argcount])
            defaults = dict(zip(positional, reversed(function.__defaults__ or ())))
            defaults.update(function.__kwdefaults__ or {})
            self._bodies[function] = Body(
                code,
                function.__globals__,
                dict(zip(code.co_freevars, function.__closure__ or ())),
                {name: self.shared(value, name) for name, value in defaults.items()},
            )
        return self._bodies[function]

    def defined(self, code: CodeType, names: dict[str, Any], cells: dict[str, Any]) -> Body:
        """Return the body of a function that a callback defines."""
        key = (code, *(id(cells.get(name)) for name in code.co_freevars))
        return self._bodies.setdefault(key, Body(code, names, cells, any_default=Made(self.now)))

    def read_global(self, names: dict[str, Any], name: str) -> Value:
        """Return a global or built-in variable."""
        return self.shared(names.get(name, getattr(builtins, name, None)), name)

    def read_cell(self, cell: Made | CellType | None, name: str) -> Value:
        """Return a variable that nested functions have in common."""
        if isinstance(cell, Made):
            cell.name = name
            return frozenset(cell.items)
        self.names.add(name)
        with suppress(ValueError):  # not assigned yet
            return self.shared(cell and cell.cell_contents, name)
        return NOTHING

    def parent(self, owners: Value, cell: Made | CellType | None) -> Value:
        """Return ``super()`` for a method whose ``__class__`` is in ``cell``."""
        if not isinstance(cell, CellType):
            return NOTHING
        return frozenset(Parent(owner, cell.cell_contents) for owner in owners)

    def imported(self, body: Body, statement: dis.Instruction) -> Value:
        """Return what an import inside a function binds. Only the user's modules get loaded."""
        before = [
            step.argval
            for step in dis.get_instructions(body.code)
            if step.offset < statement.offset and step.opname != "EXTENDED_ARG"
        ]
        level, members = before[-2:]
        name, top = statement.argval, statement.argval.partition(".")[0]
        module: ModuleType | None = None
        with suppress(Exception):  # the task will meet the same error, and report it
            spec = None if level or top in sys.modules else importlib.util.find_spec(top)
            if level or self.is_users(top, spec.origin if spec else None):
                module = builtins.__import__(name, body.globals, None, members or (), level)
            elif spec is None or top in sys.stdlib_module_names:
                module = importlib.import_module(name if members else top)
        return self.shared(module, name)
