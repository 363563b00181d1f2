"""The variables that callbacks can reach: globals, closure cells, defaults and attributes."""

from __future__ import annotations

import functools
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from enum import Enum, EnumType
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import ATOMS
from daskmr.serialize.code import keeping_nans
from daskmr.serialize.inspection import (
    DISPATCHER,
    CachedFunction,
    codes_in,
    is_users,
    is_users_definition,
    is_written_in_c,
    modules_named,
    names_in,
)
from daskmr.serialize.markers import keep_identities
from daskmr.serialize.state.fingerprints import DEFINITIONS, fingerprint, is_generator

#: The value of a variable that has not been assigned.
ABSENT: Any = object()

_DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)
_WRAPPED = ("__func__", "fget", "fset", "fdel", "func")
_SUBCLASSES = "__subclasses__"
#: An object is listed attribute by attribute down to this depth, and below it is one variable.
_DEEPEST = 4

#: The classes whose objects may change, by module. A logger only remembers its level. The others
#: keep up a conversation with a server, whose side of it is not watched either.
_UNWATCHED = {
    "logging": ("Logger", "Handler"),
    "requests.sessions": ("Session",),
    "http.client": ("HTTPConnection",),
    "http.cookiejar": ("CookieJar",),
    "urllib.request": ("OpenerDirector",),
}

_Place = tuple[int, str]
_Read = Callable[[], Any]
_Write = Callable[[Any], None] | None


@lazy_dataclass(eq=False)
class Variable:
    """One place that holds a value, and what it held when it was last accepted."""

    #: As the user would write it, such as ``seen`` or ``Stats.count``.
    name: str
    #: The same for all the ways to reach this place within one process.
    place: _Place
    read: _Read
    #: None if the place cannot be assigned, as with the object that a built-in method is bound to.
    write: _Write
    #: Whether the callbacks' code has this name in it. If not, only a library can reach it.
    is_named: bool
    value: Any = ABSENT
    #: None if only a new value can change it, as when it is a number or has variables of its own.
    fingerprint: int | None = None
    #: Whether ``functools.cached_property`` fills it, which the script could do for itself.
    is_cached_property: bool = False


class _Namespace(NamedTuple):
    """A dict in which new variables can appear, and the names that it is known to have."""

    prefix: str
    members: Mapping[str, Any]
    owner: object
    known: set[str]


def _assign(owner: Any, key: str, value: Any) -> None:
    """Set or remove an item of a dict, or an attribute, without calling any code of the user's."""
    kind: Any = type if isinstance(owner, type) else object
    if isinstance(owner, dict) and value is ABSENT:
        owner.pop(key, None)
    elif isinstance(owner, dict):
        owner[key] = value
    elif value is ABSENT:
        with suppress(AttributeError):
            kind.__delattr__(owner, key)
    else:
        kind.__setattr__(owner, key, value)


def _contents(slot: Any, owner: object) -> Any:
    """Return what is in a slot of an object, or in a cell."""
    with suppress(AttributeError, ValueError):
        return slot.__get__(owner)
    return ABSENT


_cell_contents = partial(_contents, types.CellType.cell_contents)


def _is_bookkeeping(owner: object, key: object) -> bool:
    """Tell whether Python itself keeps this name, as it does ``__warningregistry__``."""
    if not isinstance(key, str) or key == "_abc_impl":
        return True
    is_of_enum = issubclass(type(owner), Enum | EnumType) and key != "_value_"
    mark = "_" if is_of_enum else "__"
    return key.startswith(mark) and key.endswith(mark)


def is_unset(value: object) -> bool:
    """Tell whether a variable that holds ``value`` has yet to be given one."""
    return value is None or value is ABSENT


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
        #: The user's functions, and the code of those and of the functions inside them.
        self.functions: list[types.FunctionType] = []
        self.codes: list[types.CodeType] = []
        #: The names of all the globals and attributes in that code.
        self.names: set[str] = set()
        self._only_local, self._is_shallow = only_local, shallow
        self._looked_for_modules = (0, 0)
        self._unwatched: tuple[type, ...] = tuple(
            kind
            for module, names in _UNWATCHED.items()
            for name in names
            if (kind := getattr(sys.modules.get(module), name, None))
        )
        self._unnamed: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._waiting: list[Callable[[], object]] = []
        self._following_names = True
        #: By id. The objects are kept, so that no id is used again.
        self._opened: dict[int, object] = {}
        self._places: set[_Place] = set()
        self._namespaces: dict[int, _Namespace] = {}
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
        for space in list(self._namespaces.values()):
            for key in space.members.keys() - space.known:
                space.known.add(key)
                if not _is_bookkeeping(space.owner, key):
                    self._add_new(space, key)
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
        # An opened object has variables of its own.
        return id(obj) in self._opened or isinstance(obj, self._unwatched)

    def _drain(self) -> None:
        """List all that has been opened, and the user's modules that its code imports."""
        while self._waiting or self._looked_for_modules != (len(sys.modules), len(self.names)):
            waiting, self._waiting = self._waiting, []
            for add in waiting:
                add()
            if not self._waiting:
                self._looked_for_modules = len(sys.modules), len(self.names)
                for name in modules_named(self.names) if self.names else ():
                    if name != "__main__" and is_users(module := sys.modules.get(name)):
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
                self._list_namespace(f"{obj.__name__}.", obj, vars(obj))
                for base in obj.__bases__:
                    self._open(base, "")
                later = self._waiting if _SUBCLASSES in self.names else self._unnamed[_SUBCLASSES]
                later.append(partial(self._list_subclasses, obj))
        elif isinstance(obj, types.ModuleType):
            if is_users(obj) and not self._only_local:
                self._list_namespace("", vars(obj), vars(obj))
        else:
            for member in getattr(obj, "__dict__", {}).values():
                self._enter_root(member)

    def _list_subclasses(self, cls: type) -> None:
        subclasses: list[type] = type.__subclasses__(cls) if _SUBCLASSES in self.names else []
        for subclass in subclasses:
            self._open(subclass, "")

    def _list_function(self, fn: types.FunctionType) -> None:
        code = fn.__code__
        if code is DISPATCHER:
            for handler in fn.registry.values():  # type: ignore[attr-defined]
                self._open(handler, "")
        elif _is_daskmrs(fn):
            for cell in fn.__closure__ or ():
                self._enter_root(_cell_contents(cell))
        elif is_users_definition(fn) or "<locals>" in fn.__qualname__:
            self.functions.append(fn)
            self.codes += codes_in(code)
            self.names.update(names := names_in(code))
            for name in self._unnamed.copy() if "getattr" in names else names:
                self._waiting += self._unnamed.pop(name, ())
            if not self._only_local:
                self._list_namespace("", fn.__globals__, fn.__globals__, only=names)
            for name, cell in zip(code.co_freevars, fn.__closure__ or ()):
                write = partial(setattr, cell, "cell_contents")
                self._add(name, (id(cell), name), partial(_cell_contents, cell), write)
            first = code.co_argcount - len(fn.__defaults__ or ())
            self._list_arguments(fn, code.co_varnames[first : code.co_argcount], fn.__kwdefaults__)
            self._list_namespace(f"{fn.__name__}.", vars(fn), vars(fn))

    def _list_partial(self, fn: Any, name: str) -> None:
        self._enter_root(fn.func)
        labels = [f"{name}.args[{index}]" for index in range(len(fn.args))]
        if code := getattr(fn.func, "__code__", None):
            parameters = code.co_varnames[hasattr(fn.func, "__self__") : code.co_argcount]
            labels[: len(parameters)] = parameters[: len(labels)]
        self._list_arguments(fn, labels, fn.keywords)

    def _list_arguments(self, fn: Any, labels: Iterable[str], keywords: Any) -> None:
        """List the default arguments of a function, or the bound arguments of a partial."""
        attribute = "args" if isinstance(fn, partial) else "__defaults__"

        def read(index: int) -> Any:
            return getattr(fn, attribute)[index]

        def write(index: int, value: Any) -> None:
            items = getattr(fn, attribute)
            items = *items[:index], value, *items[index + 1 :]
            if attribute == "args":
                fn.__setstate__((fn.func, items, fn.keywords, vars(fn)))
            else:
                fn.__defaults__ = items

        for index, label in enumerate(labels):
            self._add(label, (id(fn), label), partial(read, index), partial(write, index))
        for key in keywords or ():
            self._add(*_member(_Namespace("", keywords, keywords, set()), key))

    def _list_object(self, obj: Any, name: str, depth: int) -> None:
        self._open(type(obj), "")
        with suppress(AttributeError):
            members = object.__getattribute__(obj, "__dict__")
            self._list_namespace(f"{name}.", obj, members, depth=depth)
        for cls in type(obj).__mro__:
            for key, slot in vars(cls).items():
                if type(slot) is types.MemberDescriptorType and not _is_bookkeeping(obj, key):
                    read, write = partial(_contents, slot, obj), partial(_assign, obj, key)
                    self._add(f"{name}.{key}", (id(obj), key), read, write, depth)

    def _list_namespace(
        self, prefix: str, owner: object, members: Any, only: Any = None, depth: int = 0
    ) -> None:
        """List the ``members`` of ``owner``, or ``only`` those with certain names."""
        space = _Namespace(prefix, members, owner, set(members))
        self._namespaces.setdefault(id(owner), space)
        for key in list(members) if only is None else filter(members.__contains__, only):
            add = partial(self._add, *_member(space, key), depth)
            if _is_bookkeeping(owner, key):
                # Special methods are called without being named.
                is_method = isinstance(members[key], (types.FunctionType, *_DESCRIPTORS))
                if is_method and isinstance(owner, type):
                    self._open(members[key], "")
            elif key in self.names or "getattr" in self.names or not self._following_names:
                add()
            else:
                self._unnamed[key].append(add)

    def _add_new(self, space: _Namespace, key: str) -> None:
        variable = Variable(*_member(space, key), key in self.names)
        declared = getattr(type(space.owner), key, None)
        variable.is_cached_property = isinstance(declared, functools.cached_property)
        self.all.append(variable)

    def _add(self, name: str, place: _Place, read: _Read, write: _Write, depth: int = 0) -> None:
        if place not in self._places:
            self._places.add(place)
            self.all.append(variable := Variable(name, place, read, write, self._following_names))
            is_whole = read() is not ABSENT and not self._open(read(), name, depth)
            self.accept(variable, whole=is_whole)


def _member(space: _Namespace, key: str) -> tuple[str, _Place, _Read, _Write]:
    """Return the name and the place of one variable in a namespace, and how to reach it."""
    # Only a class has no dict that can be changed directly.
    target = space.owner if isinstance(space.owner, type) else space.members
    read, write = partial(space.members.get, key, ABSENT), partial(_assign, target, key)
    return f"{space.prefix}{key}", (id(space.owner), key), read, write


def _has_only_attributes(kind: type) -> bool:
    """Tell whether ``kind`` is a class of the user's whose objects keep all in their attributes."""
    is_plain = is_users_definition(kind) and not is_written_in_c(kind)
    return is_plain or kind is types.SimpleNamespace
