"""Following all that some callbacks can reach, and taking a digest of each thing on the way.

The things are taken one at a time from a queue, and each gives one *entry*: its name for people,
and its digest. A function's entry is its bytecode, and the variables that it names join the queue.
So the first entry that differs between two runs says what has changed.

A value is written depth first. An object that has been met before is written as the number that it
got then, which ends cycles and records what is shared. The items of a set are put in an order of
their own first. Code of the user's is opened. A library's is named, and the library is hashed once.

Of a module, only what the code takes from it is followed. A class is followed whole, except for the
methods that are the job's callbacks, which count only if something names them. So the entries of a
mapper do not change with a reducer in the same file, or even in the same class.
"""

from __future__ import annotations

import builtins
import hashlib
import io
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from importlib import import_module
from itertools import islice
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import ATOMS
from daskmr.serialize.code import is_captured, may_hold_marker, tokens_of
from daskmr.serialize.digests import bytecode, surroundings, values
from daskmr.serialize.inspection import (
    DISPATCHER,
    CachedFunction,
    Needs,
    closure_of,
    imported_names,
    is_users,
    is_users_definition,
    names_in,
)
from daskmr.serialize.look_ups import strings_in
from daskmr.serialize.settings import environment, modules
from daskmr.serialize.state import generators

#: Returns what counts of one of daskmr's own objects. A class can also have it as `__essence__`.
StandIn = Callable[[Any], object]

_CHUNK = 1000
#: The items of a set are ordered by no more than this many of their parts.
_PARTS_TO_ORDER = 200
#: No more strings than this are taken for possible paths.
_MOST_STRINGS = 20_000
_NOT_OF_PATHS = ("the setting of ", "sys.argv")
_USING_ALL_GLOBALS = frozenset({"eval", "exec", "globals"})


class Records(NamedTuple):
    """Stands for many records, which are read once and not kept."""

    items: Iterable[Any]


class Unknowable(NamedTuple):
    """Stands for something that may differ from one run to the next with no sign of it."""

    #: Follows its name in a sentence.
    why: str


@lazy_dataclass
class Entries:
    """What one stage adds to all that the stages before it rest on."""

    digests: list[tuple[str, str]] = field(default_factory=list)
    #: Why they are not enough to tell that nothing has changed, in words that follow "because".
    doubt: str | None = None
    #: The tokens of each class and marker that has been met so far, by its number.
    tokens: dict[str, tuple[bytes, ...]] = field(default_factory=dict)
    #: The strings and paths that have been met so far, which may name files.
    strings: frozenset[str] = frozenset()
    #: The user's functions with ``functools.cache`` or ``per_worker`` that have been met so far.
    caches: tuple[Any, ...] = ()


class _Doubt(Exception):
    pass


class Walker:
    """Takes the digests of one job, a stage at a time. ``callbacks`` are those of all its steps."""

    def __init__(
        self, stand_ins: Mapping[type, StandIn], callbacks: Iterable[FunctionType] = ()
    ) -> None:
        self._stand_ins = stand_ins
        self._callbacks = set(callbacks)
        self._queue = deque(surroundings.interpreter())
        #: By id, each object that has been met, and its number. They are kept, so no id recurs.
        self._definitions: dict[int, tuple[int, object]] = {}
        self._objects: dict[int, tuple[int, object]] = {}
        self._queued: set[object] = set()
        self._tokens: dict[str, tuple[bytes, ...]] = {}
        #: The names in each of the user's functions, and the callbacks that classes have left out.
        self._names: dict[FunctionType, set[str]] = {}
        self._left_out: list[tuple[str, FunctionType]] = []
        self._strings: set[str] = set()
        self._caches: list[Any] = []

    def entries(self, roots: Iterable[tuple[str, object]]) -> Entries:
        """Return the entries of some named values, and of what they reach that is new."""
        found = Entries()
        self._queue += roots
        while self._queue or self._queue_named_callbacks() or self._queue_subclasses():
            name, value = self._queue.popleft()
            digest = hashlib.sha256()
            try:
                is_own = value is not os.environ and not name.startswith(_NOT_OF_PATHS)
                for data in self._spelling(value, has_paths=is_own):
                    digest.update(data)
            except _Doubt as doubt:
                found.doubt = found.doubt or f"{name} {doubt}"
            found.digests.append((name, digest.hexdigest()))
        found.tokens, found.strings = dict(self._tokens), frozenset(self._strings)
        found.caches = tuple(self._caches)
        return found

    def use_library(self, module: object) -> None:
        """Have the package of the module with that name count, and the script's settings of it."""
        name = surroundings.library_of(str(module))
        if name and name not in self._queued:
            self._queued.add(name)
            self._add(f"the package {name}", surroundings.library_digest(name))
            self._queue += surroundings.settings({name})

    def _add(self, name: str, value: object, place: object = None) -> None:
        """Queue a value, unless that has been done for its ``place``."""
        if place is None or place not in self._queued:
            self._queued.add(place)
            self._queue.append((name, value))

    def _spelling(
        self, value: object, *, to_order: bool = False, has_paths: bool = False
    ) -> Iterator[Any]:
        """Yield the bytes of ``value``. If they are only ``to_order`` it, nothing is remembered."""
        stack = [value]
        while stack:
            item = stack.pop()
            kind = type(item)
            if has_paths and len(self._strings) < _MOST_STRINGS:
                self._strings.update(strings_in(item))
            if kind in ATOMS and (item == item or not is_captured(item)):
                yield pickle.dumps(item, 5)
            elif kind is pickle.PickleBuffer or kind is bytearray:
                data = memoryview(item) if kind is bytearray else item.raw()  # type: ignore[arg-type,attr-defined]
                yield from (b"B%d:" % data.nbytes, data)
            elif kind is _Plain:
                yield item  # Its `pickle` format says where it ends.
            elif kind is Records:
                yield from self._records(item.items)  # type: ignore[attr-defined]
            elif kind is Unknowable:
                raise _Doubt(item.why)  # type: ignore[attr-defined]
            elif to_order and isinstance(item, type | FunctionType | ModuleType):
                yield getattr(item, "__qualname__", item.__name__).encode()
            elif met := None if to_order else self._met_before(item):
                yield met
            else:
                parts = self._parts(item, to_order)
                yield b"%s(%d:" % (kind.__name__.encode(), len(parts))
                if has_paths and (item is os.environ or issubclass(kind, CodeType | io.IOBase)):
                    for part in parts:  # The names in these are not those of files to read.
                        yield from self._spelling(part)
                else:
                    stack += reversed(parts)

    def _met_before(self, item: object) -> bytes | None:
        """Return the spelling of an object that has been met. Give any other its number."""
        if type(item) in (tuple, frozenset):
            return None  # Which of these are one object is up to Python.
        is_definition = isinstance(item, type | FunctionType | ModuleType) or is_captured(item)
        known = self._definitions if is_definition else self._objects
        if id(item) in known:
            return b"%c%d;" % (b"#@"[is_definition], known[id(item)][0])
        if is_definition and (tokens := tokens_of(item)):
            self._tokens[str(len(known))] = tokens
        known[id(item)] = len(known), item
        return None

    def _records(self, records: Iterable[Any]) -> Iterator[bytes]:
        rest, outer = iter(records), self._objects
        try:
            while chunk := list(islice(rest, _CHUNK)):
                for part in _packed(chunk):
                    # Records share objects if they were stored together, which follows the budget.
                    self._objects = {}
                    yield from self._spelling(part)
        finally:
            self._objects = outer
        yield b"."

    def _parts(self, item: Any, to_order: bool) -> Sequence[Any]:
        kind = type(item)
        if kind is tuple or kind is list:
            return _packed(item)
        if kind is dict:
            return [*_packed(list(item)), *_packed(list(item.values()))]
        if kind is set or kind is frozenset:
            return [len(item)] if to_order else _packed(self._ordered(item))
        if kind is float:
            return []  # It is a NaN that is a marker.
        if kind is FunctionType:
            return self._function(item)
        if isinstance(item, type):
            return self._class(item)
        if isinstance(item, ModuleType):
            return self._module(item)
        if item is os.environ:
            return [surroundings.whole_environment()]
        if generators.is_shared(item) and not self._may_be_seeded:
            return []
        if kind.__name__ == "PerWorker" or (kind is CachedFunction and is_users_definition(item)):
            self._caches.append(item)
        if not to_order and kind is BuiltinFunctionType:
            self.use_library(item.__module__)
        stand_ins = filter(None, map(self._stand_ins.get, kind.__mro__))
        if stand_in := next(stand_ins, getattr(kind, "__essence__", None)):
            return [kind, stand_in(item)]
        try:
            return [kind, is_captured(item), values.parts_of(item)]
        except Exception:  # Each class has its own way to refuse.
            raise _Doubt(f"holds a {kind.__name__}, whose contents cannot be compared") from None

    @cached_property
    def _may_be_seeded(self) -> bool:
        return surroundings.may_be_seeded(self._names)

    def _ordered(self, items: set[Any] | frozenset[Any]) -> list[Any]:
        def rank(item: object) -> bytes:
            return b"".join(islice(self._spelling(item, to_order=True), _PARTS_TO_ORDER))

        return sorted(items, key=None if set(map(type, items)) in ({str}, {int}) else rank)

    def _module(self, module: ModuleType) -> Sequence[Any]:
        """Follow a module that is used in some other way than to take a name from it."""
        name, members = module.__name__, vars(module)
        if surroundings.library_of(name) is not None:
            self.use_library(name)
            return [name, module.random] if name in generators.MODULES else [name]
        names = [key for key in members if not (key.startswith("__") and key.endswith("__"))]
        for key in names:
            self._add(f"{name}.{key}", members[key], (id(members), key))
        return name, names

    def _class(self, cls: type) -> Sequence[Any]:
        name = cls.__module__, cls.__qualname__
        if not is_users_definition(cls):
            self.use_library(cls.__module__)
            # A library makes some classes for its caller, as `namedtuple` does.
            if "<locals>" not in cls.__qualname__ and _is_in_its_module(cls):
                return name
        members = {}
        for key, member in values.members_of(cls).items():
            if type(member) is FunctionType and member in self._callbacks and key[:2] != "__":
                self._left_out.append((key, member))
            else:
                members[key] = member
        self._add(f"the class {cls.__name__}", (type(cls), cls.__bases__, list(members)))
        self._queue += ((f"{cls.__name__}.{key}", member) for key, member in members.items())
        return name

    def _queue_named_callbacks(self) -> bool:
        """Queue the callbacks that classes left out, if code may call them. Tell whether any."""
        anywhere = set[str]().union(*self._names.values())
        named = set[str]()
        for fn, names in self._names.items():
            # A method that only lists the steps, as an MRJob's does, calls none of them.
            if fn.__name__ != "steps" or "steps" in anywhere:
                named |= names
        for key, method in self._left_out:
            if key in named or not named.isdisjoint({"getattr", "methodcaller", "attrgetter"}):
                self._add(f"the method {key}", (key, method), (key, method))
        return bool(self._queue)

    def _queue_subclasses(self) -> bool:
        """Queue the subclasses of the user's classes, if code may list them. Tell whether any."""
        if any("__subclasses__" in names for names in self._names.values()):
            for _, cls in self._definitions.values():
                if isinstance(cls, type) and is_users_definition(cls):
                    name = f"the subclasses of {cls.__name__}"
                    self._add(name, type.__subclasses__(cls), (name, id(cls)))
        return bool(self._queue)

    def _function(self, fn: FunctionType) -> Sequence[Any]:
        code, home = fn.__code__, fn.__globals__.get("__name__")
        if code is DISPATCHER:
            return [dict(fn.registry)]  # type: ignore[attr-defined]
        if code.co_filename.startswith("<attrs generated"):
            return [code.co_name]  # It follows from its class, and may hold a seeded hash.
        cells = closure_of(fn)
        defaults = fn.__defaults__, fn.__kwdefaults__, vars(fn)
        module = sys.modules.get(str(home))
        is_a_librarys = module and vars(module) is fn.__globals__ and not is_users(module)
        if is_a_librarys and home != "__main__" and code.co_filename != "<string>":
            self.use_library(home)
            if "<locals>" not in code.co_qualname:
                return home, code.co_qualname
            return home, code, cells, defaults
        label = fn.__qualname__.rpartition("<locals>.")[2]
        self._add(f"the code of {label}", (code, fn.__doc__, values.annotations_of(fn)))
        self._add(f"a default argument of {label}", defaults)
        self._follow_variables(fn, cells)
        return [fn.__name__]

    def _follow_variables(self, fn: FunctionType, cells: dict[str, Any]) -> None:
        code, members = fn.__code__, fn.__globals__
        self._names[fn] = names = set(names_in(code))
        paths = list(bytecode.paths_in(code))
        if any(path[0] in _USING_ALL_GLOBALS for _, path in paths):
            paths += [(False, (name,)) for name in members if not name.startswith("__")]
        for is_in_closure, (name, *attributes) in paths:
            owner = cells if is_in_closure else members if name in members else vars(builtins)
            if name not in owner:
                continue
            value, place = owner[name], (id(fn) if is_in_closure else id(members), name)
            if value is hash and fn.__name__ != "__hash__":
                self._add("the hash seed, which PYTHONHASHSEED can fix,", hash("daskmr"), hash)
            while isinstance(value, ModuleType) and attributes:
                self.use_library(value.__name__)
                name += f".{attributes[0]}"
                place = place[0], name
                try:
                    value = getattr(value, attributes.pop(0))
                except Exception:  # The callback would fail too, if it came that far.
                    value = None
            if value is os.path.expandvars:
                self._add("the environment", os.environ, "$")
            is_environment = value is os.environ or value is os.getenv
            if not is_environment or name.rpartition(".")[2] not in environment.READERS:
                self._add(_label(name, value), os.environ if is_environment else value, place)
        self._follow_environment(fn, cells)
        self._follow_imports(fn, names)

    def _follow_environment(self, fn: FunctionType, cells: dict[str, Any]) -> None:
        for load in bytecode.environment_reads(fn.__code__):
            scopes = {"LOAD_GLOBAL": fn.__globals__, "LOAD_DEREF": cells}
            name = load and scopes.get(load.opname, {}).get(load.argval)
            name = load.argval if load and load.opname == "LOAD_CONST" else name
            if isinstance(name, str):
                self._add(f"the environment variable {name}", os.environ.get(name), ("$", name))
            else:
                self._add("the environment", os.environ, "$")

    def _follow_imports(self, fn: FunctionType, names: set[str]) -> None:
        """Follow what a function imports as it runs: the user's modules, and what they import."""
        package = fn.__globals__.get("__package__") or ""
        if not (imported := set(imported_names(fn.__code__, package))):
            return
        for name, module in sorted(modules.collect(Needs(imported, set())).items()):
            files = pickle.loads(module.side_files) if module.side_files else {}
            self._add(f"the module {name}", (module.source, files), ("source", name))
            if name in sys.modules:
                self._add(f"the module {name}", sys.modules[name], ("module", name))
            imported |= imported_names(module.code(), "")
            names = names.union(names_in(module.code()))
            if not names.isdisjoint(environment.READERS):
                self._add("the environment", os.environ, "$")
        for name in sorted(imported):
            self.use_library(name)
        if "sys" in imported and "argv" in names:
            self._add("sys.argv", sys.argv, "sys.argv")
        for name in generators.MODULES if "random" in names else ():
            if name.partition(".")[0] in imported:
                self._add(f"the state of {name}", import_module(name), ("state", name))


class _Plain(bytes):
    """The spelling of some plain items."""


def _packed(items: Sequence[Any]) -> list[Any]:
    """Return ``items``, with each stretch of plain ones spelled already, which is much quicker."""
    parts: list[Any] = []
    for chunk in (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)):
        data = values.plain_pickle(chunk)
        parts += chunk if data is None or may_hold_marker(data) else [_Plain(data)]
    return parts


def _is_in_its_module(cls: type) -> bool:
    is_compiled = bool(cls.__flags__ & 1 << 8)
    top = cls.__qualname__.partition(".")[0]
    return is_compiled or top in vars(sys.modules[cls.__module__])


def _label(name: str, value: object) -> str:
    is_random = callable(value) and generators.is_shared(getattr(value, "__self__", None))
    return f"the state of the generator behind {name}()" if is_random else f"the variable {name}"
