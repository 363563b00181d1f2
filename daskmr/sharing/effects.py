"""What reading, assigning and calling do to the objects that callbacks can reach."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from daskmr.sharing import libraries, values
from daskmr.sharing.bytecode import Walk
from daskmr.sharing.heap import Heap
from daskmr.sharing.values import (
    NOTHING,
    Body,
    Change,
    Made,
    Method,
    Named,
    Parent,
    Part,
    Shared,
    Thing,
    Value,
    class_of,
)

_MISSING = object()
_OPERATORS = ("__add__", "__iadd__", "__mul__", "__or__", "__sub__")
_IN_PLACE = ("__iadd__", "__ior__", "__isub__", "__imul__")


class Effects:
    """Follows callbacks, and raises ``Change`` at the first change to a shared object."""

    def __init__(self, callbacks: Sequence[Callable[..., Any]], own: object) -> None:
        # A job that is installed as a package is still the user's code.
        modules = [getattr(item, "__module__", None) or "" for item in callbacks]
        packages = {module.partition(".")[0] for module in modules}
        self.heap = Heap(packages - {"", "daskmr", *sys.stdlib_module_names}, own)
        self.code: CodeType | None = None
        #: The variables whose changes count, if not all do.
        self.only: frozenset[str] | None = None
        self._callback = ""
        self._lasting = False
        self._calls: dict[object, Value] = {}

    def follow(self, callback: Callable[..., Any], *given: Value, lasting: bool = False) -> None:
        """Follow one callback. With ``lasting``, what earlier callbacks made counts as shared."""
        heap = self.heap
        self._callback = getattr(callback, "__name__", type(callback).__name__)
        self._lasting = lasting
        heap.now += 1
        heap.grew = True
        while heap.grew:
            heap.grew, self.code = False, None
            self._calls.clear()
            result = self.call(heap.shared(callback, self._callback), [*given], {}, callback)
            if isinstance(callback, type):
                self.call(self.every_attribute(result), [], {}, callback)
        heap.self.settled.update(heap.self.attributes)

    def report(self, name: str) -> None:
        """End the search, since the code at hand changes the variable ``name``, if that counts."""
        if self.only is not None and name.partition(".")[0] not in self.only:
            return
        inside = self.code.co_name if self.code else self._callback
        through = "" if inside == self._callback or "<" in inside else f", through {inside}(),"
        raise Change(f"{self._callback}(){through} changes {name!r}")

    def change(self, targets: Value, added: Value = NOTHING) -> None:
        """Change each of ``targets`` in place, which then holds ``added``."""
        for thing in targets:
            if isinstance(thing, Shared):
                self.report(thing.name)
            if isinstance(thing, Method):
                self.change(frozenset([thing.owner]), added)
            if isinstance(thing, Made):
                if self._lasting and thing.born < self.heap.now:
                    self.report(thing.name or "self")
                self.heap.grow(thing.items, added)

    def assign(self, owners: Value, name: str, value: Value) -> None:
        """Set the attribute ``name``."""
        for thing in owners:
            if isinstance(thing, Shared):
                self.report(f"{thing.name}.{name}")
            if thing is self.heap.self and self._lasting:
                self.report(f"self.{name}")
            self.change(frozenset([thing]))
            if isinstance(thing, Made):
                found = inspect.getattr_static(thing.cls, name, None)
                if isinstance(found, property):
                    self.call(self._bind(thing, found.fset, name), [value], {}, (found, "set"))
                self.heap.grow(thing.attributes.setdefault(name, set()), value)

    def operate(self, left: Value, right: Value, in_place: bool, site: object) -> Value:
        """Apply an operator, such as ``+`` or, ``in_place``, ``+=``."""
        if not left and not right:
            return NOTHING
        items = self.item(left | right)
        own = (self.special(left, name, right) for name in _OPERATORS)
        result = NOTHING.union([self.heap.made(site, items)], *own)
        if not in_place:
            return result
        changed = frozenset(thing for thing in left if _changes_in_place(thing))
        self.change(changed, items)
        return result | changed

    def sliced(self, containers: Value, site: object) -> Value:
        """Return a slice: a copy, except of an array."""
        views = (x for x in containers if isinstance(x, Shared) and hasattr(x.target, "ndim"))
        return frozenset([self.heap.made(site, self.item(containers)), *views])

    def item(self, containers: Value) -> Value:
        """Return what indexing may give."""
        found = set(self.special(containers, "__getitem__"))
        for thing in containers:
            if isinstance(thing, Made):
                found |= {*thing.items, self.heap.inner(thing)}
            elif isinstance(thing, Method):
                found |= self.item(frozenset([thing.owner]))
            elif isinstance(thing, Shared):
                found |= self.heap.items(thing) | self._default_item(thing)
        return frozenset(found)

    def _default_item(self, table: Shared) -> Value:
        """Looking up a missing key in a ``defaultdict`` matters if it numbers the keys."""
        factory = table.target.default_factory if isinstance(table.target, defaultdict) else None
        if factory is None or factory in (int, float, str, bool):
            return self.special(frozenset([table]), "__missing__")
        if getattr(factory, "__self__", None) is table.target or (
            isinstance(factory, FunctionType) and "len" in factory.__code__.co_names
        ):
            self.report(table.name)
        made = self.call(self.heap.shared(factory, table.name), [], {}, table)
        return self.heap.part(table) if made else NOTHING

    def iterate(self, iterables: Value) -> Value:
        """Return what a loop may get."""
        self.use(iterables)
        return self.item(iterables | self.special(iterables, "__iter__"))

    def use(self, things: Value) -> None:
        """Draw on ``things``, which changes those that are used up, as a file is."""
        for thing in things:
            if isinstance(thing, Shared) and values.is_used_up(thing.target):
                if not values.is_default_random(thing.target):
                    self.report(thing.name)
                if self.code and values.seeds_random(self.code):
                    self.report("the seeded state of random")

    def special(self, owners: Value, name: str, *given: Value) -> Value:
        """Call a special method, where a class of the user's defines it."""
        methods = (
            Method(owner, name, function)
            for owner in owners
            if (cls := class_of(owner))
            and isinstance(found := inspect.getattr_static(cls, name, None), FunctionType)
            and self._is_users(found)
            for function in self.heap.shared(found, name)
            if isinstance(function, Shared)
        )
        return self.call(frozenset(methods), [*given], {}, name)

    def attribute(self, owners: Value, name: str) -> Value:
        """Return what the attribute ``name`` may be."""
        return NOTHING.union(*(self._attribute(owner, name) for owner in owners))

    def _attribute(self, owner: Thing, name: str) -> Value:
        heap = self.heap
        if isinstance(owner, Parent):
            cls = class_of(owner.owner)
            bases = cls.__mro__ if cls and owner.cls in cls.__mro__ else owner.cls.__mro__
            return self._inherited(owner.owner, bases[bases.index(owner.cls) + 1 :], name)
        if isinstance(owner, Method):
            return frozenset([Method(owner.owner, name)])
        if isinstance(owner, Body):
            return NOTHING
        if isinstance(owner, Made):
            if owner.cls and name == "__class__":
                return heap.shared(owner.cls, owner.cls.__name__)
            found = frozenset(owner.attributes.get(name, ()))
            for thing in found:
                if isinstance(thing, Made) and owner.name and not thing.name:
                    thing.name = f"{owner.name}.{name}"
            if name in owner.settled:
                return found
            return found | self._inherited(owner, owner.cls.__mro__ if owner.cls else (), name)
        target = owner.target
        if isinstance(target, ModuleType):
            return heap.shared(vars(target).get(name), name)
        if name in getattr(target, "__dict__", ()) and not isinstance(target, type):
            return heap.shared(vars(target)[name], _dotted(owner.name, name))
        bases = target.__mro__ if isinstance(target, type) else type(target).__mro__
        return self._inherited(owner, bases, name)

    def _inherited(self, owner: Thing, bases: Sequence[type], name: str) -> Value:
        """Look ``name`` up in classes, and bind it to ``owner`` as Python would."""
        heap = self.heap
        cls = next((base for base in bases if name in vars(base)), None)
        found = vars(cls)[name] if cls else _MISSING
        label = f"{cls.__name__}.{name}" if cls else name
        on_class = isinstance(owner, Shared) and isinstance(owner.target, type)
        if isinstance(found, classmethod):
            kind = class_of(owner)
            owners = heap.shared(kind, kind.__name__) if kind and not on_class else [owner]
            return NOTHING.union(*(self._bind(item, found.__func__, name) for item in owners))
        if isinstance(found, staticmethod) or (on_class and inspect.isroutine(found)):
            return heap.shared(getattr(found, "__func__", found), label)
        if isinstance(found, property | cached_property):
            getter = found.fget if isinstance(found, property) else found.func
            if self._is_users(getter):
                return self.call(self._bind(owner, getter, name), [], {}, found)
            return heap.part(owner) if isinstance(owner, Shared) else NOTHING
        if isinstance(owner, Shared) and inspect.isdatadescriptor(found):
            plain = isinstance(found, MemberDescriptorType) or not callable(found)
            value = getattr(owner.target, name, None) if plain else None
            return heap.shared(value, owner.name)
        if found is _MISSING or inspect.isroutine(found):
            return self._bind(owner, found, name)
        return heap.shared(found, label)

    def _bind(self, owner: Thing, function: Any, name: str) -> Value:
        function = function if isinstance(function, FunctionType) else _unwrapped(function)
        if not self._is_users(function) and not self._is_users(_unwrapped(function)):
            return frozenset([Method(owner, name)])
        things = self.heap.shared(function, name)
        return frozenset(Method(owner, name, x) for x in things if isinstance(x, Shared))

    def every_attribute(self, owners: Value) -> Value:
        """Return what ``getattr`` may give when the name is not known."""
        names: set[str] = set()
        for owner in owners:
            if isinstance(owner, Made):
                names.update(owner.attributes)
            elif isinstance(owner, Shared):
                target = owner.target
                if not isinstance(target, ModuleType) or self.heap.is_users(target.__name__):
                    names.update(getattr(target, "__dict__", ()))
            for cls in getattr(class_of(owner), "__mro__", ()):
                if self.heap.is_users(cls.__module__):
                    names.update(vars(cls))
        wanted = sorted(name for name in names if not name.startswith("__"))
        return NOTHING.union(*(self.attribute(owners, name) for name in wanted))

    def _is_users(self, function: object) -> bool:
        return isinstance(function, FunctionType) and self.heap.is_users(
            function.__globals__.get("__name__"), function.__code__.co_filename
        )

    def call(self, callees: Value, given: list[Value], named: Named, site: object) -> Value:
        """Return what a call may return. A ``"*"`` in ``named`` may be any argument."""
        result = NOTHING
        for callee in callees:
            key = (callee, site, tuple(given), tuple(named.items()))
            if key not in self._calls:
                self._calls[key] = NOTHING  # what a recursive call gets
                code = self.code
                self._calls[key] = self._call(callee, given, named, site)
                self.code = code
            result |= self._calls[key]
        return result

    def _call(self, callee: Thing, given: list[Value], named: Named, site: object) -> Value:
        heap = self.heap
        if isinstance(callee, Body):
            return Walk(self, callee, self._arguments(callee, given, named)).run()
        if isinstance(callee, Method):
            owner = frozenset([callee.owner])
            if callee.function:
                return self.call(frozenset([callee.function]), [owner, *given], named, site)
            return libraries.call_method(self, callee, given, named, site)
        if not isinstance(callee, Shared):
            return self.special(frozenset([callee]), "__call__")
        target = callee.target
        if isinstance(target, partial):
            first = [heap.shared(item, callee.name) for item in target.args]
            fixed = {name: heap.shared(item, name) for name, item in target.keywords.items()}
            return self.call(heap.shared(target.func, callee.name), first + given, fixed | named, 0)
        if self._is_users(target):
            return self.call(frozenset([heap.body(target)]), given, named, 0)
        bound = getattr(target, "__self__", None) if inspect.isroutine(target) else None
        if bound is not None and not isinstance(bound, ModuleType):
            function = target.__func__ if isinstance(target, MethodType) else target
            label = callee.name if self.code else type(bound).__name__
            methods = (self._bind(x, function, target.__name__) for x in heap.shared(bound, label))
            return self.call(NOTHING.union(*methods), given, named, site)
        if self._is_users(wrapped := _unwrapped(target)):
            return self.call(heap.shared(wrapped, callee.name), given, named, site)
        if isinstance(target, type) and heap.is_users(target.__module__):
            instance = heap.made(site, NOTHING.union(*given, *named.values()), target)
            if self._is_users(target.__new__):
                self.call(heap.shared(target.__new__, callee.name), [frozenset([callee])], {}, site)
            self.call(self._attribute(instance, "__init__"), given, named, site)
            instance.settled.update(instance.attributes)
            return frozenset([instance])
        if heap.is_users(type(target).__module__) and not isinstance(target, type):
            return self.call(self._attribute(callee, "__call__"), given, named, site)
        return libraries.call_function(self, target, given, named, site)

    def _arguments(self, body: Body, given: list[Value], named: Named) -> Named:
        code = body.code
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        bound = dict(zip(names[: code.co_argcount], given))
        spare = frozenset(body.any_default.items if body.any_default else ())
        for name in names[len(bound) :]:
            default = body.defaults.get(name, spare) | named.get("*", NOTHING)
            bound[name] = named.get(name, default)
        rest = NOTHING.union(*given[code.co_argcount :], *named.values())
        packs = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        for name in code.co_varnames[len(names) : len(names) + packs]:
            bound[name] = frozenset([self.heap.made((code, "*", name), rest)])
        return bound


def _changes_in_place(thing: Thing) -> bool:
    if isinstance(thing, Shared):
        kind = type(thing.target)
        return kind is Part or any(hasattr(kind, name) for name in _IN_PLACE)
    # An unseen part of an object is more often a number, and assigning it back is caught anyway.
    return isinstance(thing, Made) and thing.inner is not thing


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function) if callable(function) else function


def _dotted(owner: str, name: str) -> str:
    # Names stay short, since objects are sampled by name and a linked structure has no end.
    return owner if "." in owner else f"{owner}.{name}"
