"""The variables that callbacks can reach: globals, closure cells, defaults and attributes."""

from __future__ import annotations

import functools
import logging
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from daskmr.core.records import ATOMS
from daskmr.serialize import is_users
from daskmr.serialize.code import keep_identities, keeping_nans
from daskmr.serialize.state.fingerprints import (
    DEFINITIONS,
    CachedFunction,
    fingerprint,
    is_generator,
)

#: The value of a variable that has not been assigned.
ABSENT: Any = object()

_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)
_WRAPPED = ("__func__", "fget", "fset", "fdel", "func")
#: An object is listed attribute by attribute down to this depth, and below it is one variable.
_DEEPEST = 4


@dataclass(eq=False)
class Variable:
    """One place that holds a value, and what it held when it was last accepted."""

    #: As the user would write it, such as ``seen`` or ``Stats.count``.
    name: str
    #: The same for all the ways to reach this place within one process.
    place: tuple[int, str]
    read: Callable[[], Any]
    #: None if the place cannot be assigned, as with the object that a built-in method is bound to.
    write: Callable[[Any], None] | None
    #: Whether the callbacks' code has this name in it. If not, only a library can reach it.
    is_named: bool
    value: Any = ABSENT
    #: None if only a new value can change it, as when it is a number or has variables of its own.
    fingerprint: int | None = None
    #: Whether ``functools.cached_property`` fills it, which the script could do for itself.
    is_cached_property: bool = False


@dataclass
class _Namespace:
    """A dict in which new variables can appear."""

    prefix: str
    members: Mapping[str, Any]
    write: Callable[[str, Any], None]
    owner: object
    known: set[str] = field(default_factory=set)


def _assign(members: dict[str, Any], key: str, value: Any) -> None:
    if value is ABSENT:
        members.pop(key, None)
    else:
        members[key] = value


def _assign_attribute(owner: Any, key: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is not ABSENT:
        base.__setattr__(owner, key, value)
    else:
        with suppress(AttributeError):
            base.__delattr__(owner, key)


def _cell_contents(cell: types.CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return ABSENT


def _replaced(items: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return (*items[:index], value, *items[index + 1 :])


def _is_bookkeeping(key: object) -> bool:
    """Tell whether Python itself keeps this name, as it does ``__warningregistry__``."""
    return (
        not isinstance(key, str)
        or (key.startswith("_") and key.endswith("_"))
        or key == "_abc_impl"
    )


def is_unset(value: object) -> bool:
    """Tell whether a variable that holds ``value`` has yet to be given one."""
    return value is None or value is ABSENT


def is_users_definition(definition: Any) -> bool:
    """Tell whether a class or a function is the user's own, rather than a library's."""
    module = getattr(definition, "__module__", None)
    return module == "__main__" or module not in sys.modules or is_users(sys.modules[module])


def is_library_object(value: object) -> bool:
    """Tell whether ``value`` is a third party's object, such as a model, rather than plain data."""
    package = type(value).__module__.partition(".")[0]
    is_data = package in sys.stdlib_module_names or package in ("numpy", "pandas")
    return not is_data and not is_users_definition(type(value))


def _is_daskmrs(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("daskmr.")


def keeping_markers(steps: Iterable[Any]) -> AbstractContextManager[None]:
    """In the driver: have the markers of the job that runs in the block stay themselves."""
    variables = Variables(steps, shallow=True)
    holds_nan = keep_identities(variable.value for variable in variables.all)
    return keeping_nans(holds_nan or "nan" in map(str.lower, variables.names))


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield ``code`` and that of each function or comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


class Variables:
    """All the variables that some callbacks can reach.

    The user's functions, classes, modules and objects are opened, so that each of their variables
    has its own name. Any other value, such as a list or a library's object, is one variable.

    Attributes are followed first if the code met so far has their names in it, and the rest only
    afterwards, or never if ``only_named``. With ``only_local``, globals and classes are left out.
    A ``shallow`` list does not look inside any value, and so cannot tell whether one has changed.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        *,
        only_named: bool = False,
        only_local: bool = False,
        shallow: bool = False,
    ) -> None:
        self.all: list[Variable] = []
        #: The random generators among them, whose state is not counted as part of any variable.
        self.generators: list[Any] = []
        #: The code of the user's functions.
        self.codes: list[types.CodeType] = []
        #: The names of all the globals and attributes in that code.
        self.names: set[str] = set()
        self._only_local, self._is_shallow = only_local, shallow
        self._looked_for_modules = (0, 0)
        self._unnamed: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._waiting: list[Callable[[], object]] = []
        self._following_names = True
        #: By id. The objects are kept, so that no id is used again.
        self._opened: dict[int, object] = {}
        self._places: set[tuple[int, str]] = set()
        self._namespaces: list[_Namespace] = []
        for root in roots:
            self._enter_root(root)
        self._drain()
        self._following_names = False
        if not only_named:
            self._waiting = [add for adds in self._unnamed.values() for add in adds]
            self._drain()

    def include(self, value: object) -> None:
        """List one more value, which no variable holds."""
        self._add("", (id(value), ""), lambda: value, None)
        self._drain()

    def changed(self) -> list[Variable]:
        """Return the variables that differ from what was last accepted, with any new ones."""
        for space in self._namespaces:
            for key in space.members.keys() - space.known:
                space.known.add(key)
                if not _is_bookkeeping(key):
                    self._add_member(space, key, is_new=True)
        changed = [variable for variable in list(self.all) if self._has_changed(variable)]
        self._drain()
        return changed

    def accept(self, variable: Variable, *, whole: bool = True) -> None:
        """Take the variable's present value as unchanged. Unless ``whole``, ignore its contents."""
        variable.value = value = variable.read()
        is_fixed = not whole or self._is_shallow or type(value) in ATOMS
        variable.fingerprint = None if is_fixed else fingerprint(value, self._met)

    def _has_changed(self, variable: Variable) -> bool:
        value = variable.read()
        if value is variable.value and variable.fingerprint is None:
            return False
        if variable.fingerprint is not None:
            return fingerprint(value, self._met) != variable.fingerprint
        if variable.value is ABSENT and isinstance(value, types.ModuleType):
            return False  # Importing a module adds it to its package.
        is_atom = type(value) in ATOMS and type(value) is type(variable.value)
        return not (is_atom and repr(value) == repr(variable.value))

    def _met(self, obj: Any) -> bool:
        if is_generator(obj) or issubclass(type(obj), DEFINITIONS):
            self._open(obj, "")
        # An opened object has variables of its own. A logger only remembers its level.
        return id(obj) in self._opened or isinstance(obj, logging.Logger | logging.Handler)

    def _drain(self) -> None:
        """List all that has been opened, and the user's modules that its code imports."""
        while self._waiting or self._looked_for_modules != (len(sys.modules), len(self.names)):
            waiting, self._waiting = self._waiting, []
            for add in waiting:
                add()
            if not self._waiting:
                self._looked_for_modules = len(sys.modules), len(self.names)
                for name, module in list(sys.modules.items()) if self.names else ():
                    is_named = name in self.names or name.rpartition(".")[2] in self.names
                    if is_named and name != "__main__" and is_users(module):
                        self._open(module, "")

    def _enter_root(self, root: Any) -> None:
        """Find the user's callbacks in one of daskmr's objects, such as a step."""
        if isinstance(root, tuple | list | dict):
            items = root.values() if isinstance(root, dict) else root
            # Only the first item of a collection of data is looked at.
            for item in takewhile(lambda item: callable(item) or _is_daskmrs(type(item)), items):
                self._enter_root(item)
        elif not callable(root) and not any(map(_is_daskmrs, type(root).__mro__)):
            return
        elif not self._open(root, "self"):
            name = getattr(root, "__qualname__", type(root).__name__)
            self._add(name, (id(root), ""), lambda: root, None)

    def _open(self, obj: Any, name: str, depth: int = 0) -> bool:
        """Arrange to list the variables inside ``obj``. Return False if it is one value."""
        kind = type(obj)
        if id(obj) in self._opened:
            return True
        if is_generator(obj):
            self.generators.append(obj)
        elif kind is types.MethodType:
            if not self._open(obj.__self__, name, depth):
                return False
            self._open(obj.__func__, name)
        elif issubclass(kind, (*DEFINITIONS, *_DESCRIPTORS, partial)) or _is_daskmrs(kind):
            self._waiting.append(partial(self._list_definition, obj, name))
        elif depth < _DEEPEST and _has_only_attributes(kind):
            self._waiting.append(partial(self._list_object, obj, name, depth + 1))
        else:
            return False
        self._opened[id(obj)] = obj
        return True

    def _list_definition(self, obj: Any, name: str) -> None:
        if isinstance(obj, types.FunctionType):
            self._list_function(obj)
        elif isinstance(obj, CachedFunction):
            self._open(obj.__wrapped__, name)
        elif isinstance(obj, _DESCRIPTORS):
            for function in filter(None, (getattr(obj, key, None) for key in _WRAPPED)):
                self._open(function, name)
        elif isinstance(obj, partial):
            self._list_partial(obj, name)
        elif isinstance(obj, type):
            if is_users_definition(obj) and not self._only_local:
                self._list_namespace(
                    f"{obj.__name__}.", vars(obj), partial(_assign_attribute, obj), obj
                )
                for base in obj.__bases__:
                    self._open(base, "")
        elif isinstance(obj, types.ModuleType):
            if is_users(obj) and not self._only_local:
                self._list_namespace("", vars(obj), partial(_assign, vars(obj)), vars(obj))
        else:
            for member in getattr(obj, "__dict__", {}).values():
                self._enter_root(member)

    def _list_function(self, fn: types.FunctionType) -> None:
        code = fn.__code__
        if code is _DISPATCHER:
            for handler in fn.registry.values():  # type: ignore[attr-defined]
                self._open(handler, "")
        elif _is_daskmrs(fn):
            for cell in fn.__closure__ or ():
                self._enter_root(_cell_contents(cell))
        elif is_users_definition(fn) or "<locals>" in fn.__qualname__:
            self.codes.append(code)
            names = dict.fromkeys(name for inner in codes_in(code) for name in inner.co_names)
            self.names.update(names)
            for name in self._unnamed.copy() if "getattr" in names else names:
                self._waiting += self._unnamed.pop(name, ())
            if not self._only_local:
                self._list_namespace(
                    "", fn.__globals__, partial(_assign, fn.__globals__), fn.__globals__, names
                )
            for name, cell in zip(code.co_freevars, fn.__closure__ or ()):
                write = partial(setattr, cell, "cell_contents")
                self._add(name, (id(cell), name), partial(_cell_contents, cell), write)
            self._list_defaults(fn)
            self._list_namespace(f"{fn.__name__}.", vars(fn), partial(_assign, vars(fn)), fn)

    def _list_defaults(self, fn: Any) -> None:
        def write(index: int, value: Any) -> None:
            fn.__defaults__ = _replaced(fn.__defaults__, index, value)

        code, count = fn.__code__, len(fn.__defaults__ or ())
        for index, name in enumerate(code.co_varnames[code.co_argcount - count : code.co_argcount]):
            read = partial(lambda index: fn.__defaults__[index], index)
            self._add(name, (id(fn), name), read, partial(write, index))
        self._list_keywords(fn.__kwdefaults__ or {})

    def _list_keywords(self, given: dict[str, Any]) -> None:
        for name in given:
            self._add(
                name, (id(given), name), partial(given.get, name), partial(_assign, given, name)
            )

    def _list_partial(self, fn: Any, name: str) -> None:
        def write(index: int, value: Any) -> None:
            fn.__setstate__((fn.func, _replaced(fn.args, index, value), fn.keywords, vars(fn)))

        self._enter_root(fn.func)
        code = getattr(fn.func, "__code__", None)
        parameters = (
            code.co_varnames[hasattr(fn.func, "__self__") : code.co_argcount] if code else ()
        )
        for index in range(len(fn.args)):
            label = parameters[index] if index < len(parameters) else f"{name}.args[{index}]"
            read = partial(lambda index: fn.args[index], index)
            self._add(label, (id(fn), label), read, partial(write, index))
        self._list_keywords(fn.keywords)

    def _list_object(self, obj: Any, name: str, depth: int) -> None:
        self._open(type(obj), "")
        with suppress(AttributeError):
            members = object.__getattribute__(obj, "__dict__")
            self._list_namespace(f"{name}.", members, partial(_assign, members), obj, depth=depth)
        for cls in type(obj).__mro__:
            for key, slot in vars(cls).items():
                if type(slot) is types.MemberDescriptorType and not _is_bookkeeping(key):
                    read, write = (
                        partial(_slot_contents, slot, obj),
                        partial(_assign_attribute, obj, key),
                    )
                    self._add(f"{name}.{key}", (id(obj), key), read, write, depth)

    def _list_namespace(
        self,
        prefix: str,
        members: Mapping[str, Any],
        write: Callable[[str, Any], None],
        owner: object,
        only: Iterable[str] | None = None,
        depth: int = 0,
    ) -> None:
        space = _Namespace(prefix, members, write, owner, set(members))
        if not any(other.owner is owner for other in self._namespaces):
            self._namespaces.append(space)
        for key in list(members) if only is None else filter(members.__contains__, only):
            add = partial(self._add_member, space, key, depth)
            if _is_bookkeeping(key):
                # Special methods are called without being named.
                if isinstance(owner, type) and isinstance(
                    members[key], (types.FunctionType, *_DESCRIPTORS)
                ):
                    self._open(members[key], "")
            elif key in self.names or "getattr" in self.names or not self._following_names:
                add()
            else:
                self._unnamed[key].append(add)

    def _add_member(
        self, space: _Namespace, key: str, depth: int = 0, is_new: bool = False
    ) -> None:
        name, place = space.prefix + key, (id(space.owner), key)
        read, write = partial(space.members.get, key, ABSENT), partial(space.write, key)
        if is_new:
            variable = Variable(name, place, read, write, key in self.names)
            declared = getattr(type(space.owner), key, None)
            variable.is_cached_property = isinstance(declared, functools.cached_property)
            self.all.append(variable)
        else:
            self._add(name, place, read, write, depth)

    def _add(
        self,
        name: str,
        place: tuple[int, str],
        read: Callable[[], Any],
        write: Callable[[Any], None] | None,
        depth: int = 0,
    ) -> None:
        if place not in self._places:
            self._places.add(place)
            variable = Variable(name, place, read, write, self._following_names)
            self.all.append(variable)
            self.accept(
                variable, whole=read() is not ABSENT and not self._open(read(), name, depth)
            )


def _slot_contents(slot: Any, obj: object) -> Any:
    with suppress(AttributeError):
        return slot.__get__(obj)
    return ABSENT


def _has_only_attributes(kind: type) -> bool:
    """Tell whether ``kind`` is a class of the user's whose objects keep all in their attributes."""
    if kind is types.SimpleNamespace:
        return True
    # A base that is written in C, such as list, holds more. Only such classes are immutable.
    immutable = 1 << 8
    bases = (base for base in kind.__mro__[:-1] if base.__name__ != "Generic")
    return is_users_definition(kind) and not any(base.__flags__ & immutable for base in bases)
