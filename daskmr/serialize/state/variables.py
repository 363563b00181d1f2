"""The variables that callbacks can reach: globals, closure cells, defaults and attributes."""

from __future__ import annotations

import functools
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import takewhile
from operator import methodcaller
from typing import Any

from daskmr.core.records import ATOMS
from daskmr.serialize.arrays import summary_of_table
from daskmr.serialize.code import keeping_nans
from daskmr.serialize.inspection import (
    DISPATCHER,
    CachedFunction,
    codes_in,
    is_special,
    is_users,
    is_users_definition,
    is_written_in_c,
    modules_named,
    names_in,
)
from daskmr.serialize.markers import keep_identities
from daskmr.serialize.state.fingerprints import (
    DEFINITIONS,
    fingerprint,
    is_generator,
    may_hide_attributes,
)
from daskmr.serialize.state.places import (
    ABSENT,
    PYTHONS_OWN,
    Namespace,
    Place,
    Read,
    Variable,
    Write,
    assign,
    cell_contents,
    contents,
    is_bookkeeping,
    member_of,
)

_DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)
_WRAPPED = ("__func__", "fget", "fset", "fdel", "func")
#: An object is listed attribute by attribute down to this depth, and below it is one variable.
_DEEPEST = 4
#: How many objects that hide attributes from pickle are opened, within one list or the like.
_MOST_OPENED = 100

#: The classes whose objects may change, by module. A logger only remembers its level. The others
#: keep up a conversation with a server, whose side of it is not watched either.
_UNWATCHED = {
    "logging": ("Logger", "Handler"),
    "requests.sessions": ("Session",),
    "http.client": ("HTTPConnection",),
    "http.cookiejar": ("CookieJar",),
    "urllib.request": ("OpenerDirector",),
}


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
        #: What is listed only if the code spells a special name, by that name. Bound methods here
        #: would make a cycle, and so keep the user's objects alive.
        self._special: defaultdict[str, list[methodcaller]] = defaultdict(list)
        self._spelled: set[str] = set()
        self._waiting: list[Callable[[], object]] = []
        self._following_names = True
        #: By id, each with its number. The objects are kept, so that no id is used again.
        self._opened: dict[int, tuple[int, object]] = {}
        #: How many objects have been opened within each variable, by its name.
        self._opened_within: Counter[str] = Counter()
        #: The variables whose fingerprints take in objects of each class.
        self._holders: defaultdict[type, set[Variable]] = defaultdict(set)
        self._hides = functools.cache(
            lambda kind: may_hide_attributes(kind) and _has_only_attributes(kind)
        )
        self._places: set[Place] = set()
        self._namespaces: dict[int, Namespace] = {}
        for root in roots:
            self._enter_root(root)
        self._drain()
        self._following_names = False
        if not only_named:
            self._waiting = [add for adds in self._unnamed.values() for add in adds]
            self._drain()
        # An object in a list may have been opened since, and is then no longer part of the list.
        kinds = {type(obj) for _, obj in self._opened.values()}
        for variable in {each for kind in kinds for each in self._holders.get(kind, ())}:
            self.accept(variable)

    def include(self, value: object) -> None:
        """List one more value, which no variable holds."""
        self._add("", (id(value), ""), lambda: value, None)
        self._drain()

    def changed(self) -> list[Variable]:
        """Return the variables that differ from what was last accepted, with any new ones."""
        for space in list(self._namespaces.values()):
            for key in space.members.keys() - space.known:
                space.known.add(key)
                if key in self._spelled or not is_bookkeeping(space.owner, key):
                    self._add_new(space, key)
        changed = [variable for variable in list(self.all) if self._has_changed(variable)]
        self._drain()
        return changed

    def accept(self, variable: Variable, *, whole: bool = True) -> None:
        """Take the variable's present value as unchanged. Unless ``whole``, ignore its contents."""
        variable.value = value = variable.read()
        is_fixed = not whole or self._is_shallow or type(value) in ATOMS
        variable.fingerprint = None if is_fixed else self._fingerprint(variable, value)

    def _has_changed(self, variable: Variable) -> bool:
        value = variable.read()
        if value is variable.value and variable.fingerprint is None:
            return False
        if variable.fingerprint is not None:
            return self._fingerprint(variable, value) != variable.fingerprint
        if variable.value is ABSENT and isinstance(value, types.ModuleType):
            return False  # Importing a module adds it to its package.
        is_atom = type(value) in ATOMS and type(value) is type(variable.value)
        return not (is_atom and repr(value) == repr(variable.value))

    def _fingerprint(self, variable: Variable, value: object) -> int:
        return fingerprint(summary_of_table(value) or value, partial(self._met, variable))

    def _met(self, holder: Variable, obj: Any) -> int:
        """Return a number for an object in ``holder``, or 0 if it is part of that."""
        kind: Any = type(obj)
        if is_generator(obj) or issubclass(kind, DEFINITIONS):
            self._open(obj, "")
        elif id(obj) not in self._opened and self._hides(kind):
            # It may load a model on first use, which needs a guard of its own.
            self._opened_within[holder.name] += 1
            if (count := self._opened_within[holder.name]) <= _MOST_OPENED:
                self._open(obj, f"<{kind.__name__} {count} in {holder.name}>")
        if id(obj) in self._opened:
            # It has variables of its own, so it only matters which one it is.
            return self._opened[id(obj)][0]
        self._holders[kind].add(holder)
        return isinstance(obj, self._unwatched)

    def _if_spelled(self, name: str, method: str, *arguments: Any) -> None:
        """Arrange to call a method if any of the code, met so far or later, has a special name."""
        self._special[name].append(methodcaller(method, *arguments))
        if name in self._spelled:
            self._spell(name)

    def _spell(self, name: str) -> None:
        self._spelled.add(name)
        self._waiting += [partial(call, self) for call in self._special.pop(name, ())]

    def _list_special(self, obj: Any, name: str, key: str) -> None:
        """List an attribute that Python keeps outside the object's dict, if the code spells it."""
        read = partial(object.__getattribute__, obj, key)
        self._if_spelled(key, "_add", f"{name}.{key}", (id(obj), key), read, None)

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
        self._opened[id(obj)] = len(self._opened) + 1, obj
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
                for base in *obj.__bases__, type(obj):
                    self._open(base, "")
                self._if_spelled("__subclasses__", "_list_subclasses", obj)
        elif isinstance(obj, types.ModuleType):
            # One that the program has made, and not imported, travels as a copy too.
            is_made = vars(obj).get("__name__") not in sys.modules
            if (is_made or is_users(obj)) and not self._only_local:
                self._list_namespace("", vars(obj), vars(obj))
        else:
            for member in getattr(obj, "__dict__", {}).values():
                self._enter_root(member)

    def _list_subclasses(self, cls: type) -> None:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            self._open(subclass, "")

    def _list_function(self, fn: types.FunctionType) -> None:
        code = fn.__code__
        if code is DISPATCHER:
            registry = fn.registry  # type: ignore[attr-defined]
            for handler in registry.values():
                self._open(handler, "")
            self._add(fn.__name__, (id(fn), ""), lambda: tuple(registry.items()), None)
        elif _is_daskmrs(fn):
            for cell in fn.__closure__ or ():
                self._enter_root(cell_contents(cell))
        elif is_users_definition(fn) or "<locals>" in fn.__qualname__:
            self.functions.append(fn)
            self.codes += codes_in(code)
            self.names.update(names := names_in(code))
            for name in self._unnamed.copy() if "getattr" in names else names:
                self._waiting += self._unnamed.pop(name, ())
            constants = (constant for each in codes_in(code) for constant in each.co_consts)
            for name in filter(is_special, (*names, *constants)):
                if name not in PYTHONS_OWN:
                    self._spell(name)
            if not self._only_local:
                self._list_namespace("", fn.__globals__, fn.__globals__, only=names)
            for name, cell in zip(code.co_freevars, fn.__closure__ or ()):
                write = partial(setattr, cell, "cell_contents")
                self._add(name, (id(cell), name), partial(cell_contents, cell), write)
            first = code.co_argcount - len(fn.__defaults__ or ())
            self._list_arguments(fn, code.co_varnames[first : code.co_argcount], fn.__kwdefaults__)
            self._list_namespace(f"{fn.__name__}.", vars(fn), vars(fn))
            for key in "__doc__", "__kwdefaults__":
                self._list_special(fn, fn.__name__, key)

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
            self._add(*member_of(Namespace("", keywords, keywords, set()), key))

    def _list_object(self, obj: Any, name: str, depth: int) -> None:
        self._open(type(obj), "")
        self._list_special(obj, name, "__class__")
        with suppress(AttributeError):
            members = object.__getattribute__(obj, "__dict__")
            self._list_namespace(f"{name}.", obj, members, depth=depth)
        for cls in type(obj).__mro__:
            for key, slot in vars(cls).items():
                if type(slot) is types.MemberDescriptorType and not is_bookkeeping(obj, key):
                    read, write = partial(contents, slot, obj), partial(assign, obj, key)
                    self._add(f"{name}.{key}", (id(obj), key), read, write, depth)

    def _list_namespace(
        self, prefix: str, owner: object, members: Any, only: Any = None, depth: int = 0
    ) -> None:
        """List the ``members`` of ``owner``, or ``only`` those with certain names."""
        space = Namespace(prefix, members, owner, set(members))
        self._namespaces.setdefault(id(owner), space)
        for key in list(members) if only is None else filter(members.__contains__, only):
            add = partial(self._add, *member_of(space, key), depth)
            if is_bookkeeping(owner, key):
                # Special methods are called without being named.
                member, is_of_class = members[key], isinstance(owner, type)
                if is_of_class and isinstance(member, (types.FunctionType, *_DESCRIPTORS)):
                    self._open(member, "")
                elif is_of_class and callable(member):
                    add()
                else:
                    self._if_spelled(key, "_add", *add.args)
            elif key in self.names or "getattr" in self.names or not self._following_names:
                add()
            else:
                self._unnamed[key].append(add)

    def _add_new(self, space: Namespace, key: str) -> None:
        variable = Variable(*member_of(space, key), key in self.names)
        declared = getattr(type(space.owner), key, None)
        variable.is_cached_property = isinstance(declared, functools.cached_property)
        self.all.append(variable)

    def _add(self, name: str, place: Place, read: Read, write: Write, depth: int = 0) -> None:
        if place not in self._places:
            self._places.add(place)
            self.all.append(variable := Variable(name, place, read, write, self._following_names))
            is_whole = read() is not ABSENT and not self._open(read(), name, depth)
            self.accept(variable, whole=is_whole)


def _has_only_attributes(kind: type) -> bool:
    """Tell whether ``kind`` is a class of the user's whose objects keep all in their attributes."""
    is_plain = is_users_definition(kind) and not is_written_in_c(kind)
    return is_plain or kind is types.SimpleNamespace
