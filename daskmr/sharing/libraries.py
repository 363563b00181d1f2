"""What a call into a library may do. Its code is not read, so it is judged by its name."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from daskmr.sharing import values
from daskmr.sharing.values import (
    NOTHING,
    Body,
    Method,
    Named,
    Parent,
    Part,
    Shared,
    Thing,
    Value,
    class_of,
)

if TYPE_CHECKING:
    from daskmr.sharing.effects import Effects


def call_method(
    effects: Effects, method: Method, given: list[Value], named: Named, site: object
) -> Value:
    """Return what a library's ``method`` may return."""
    owner, name = frozenset([method.owner]), method.name
    effects.use(owner)
    changes = name in values.CHANGING_METHODS or name.startswith(values.CHANGING_PREFIXES)
    if isinstance(method.owner, Shared):
        target = method.owner.target
        if (name == "shuffle" and values.is_random(target)) or name == "at":
            effects.change(NOTHING.union(*given[:1]))
        if hasattr(target, "iloc"):
            changes = name in values.CHANGING_IN_PANDAS
        changes |= name == "get" and hasattr(target, "put_nowait")
        changes &= not isinstance(target, type) and (
            isinstance(target, Part) or hasattr(target, name)
        )
    if (changes and method.owner is not effects.heap.self) or "inplace" in named:
        added = NOTHING.union(*given)
        effects.change(owner, effects.item(added) if name in ("extend", "update") else added)
    result = _call(effects, name, [owner, *given], named, site)
    return result.union(*given[1:]) if name in ("get", "setdefault") else result


def call_function(
    effects: Effects, target: Any, given: list[Value], named: Named, site: object
) -> Value:
    """Return what a library's function or class ``target`` may return."""
    name = getattr(target, "__name__", "")
    first = given[0] if given else NOTHING
    if target is globals:
        return effects.heap.shared(Part(), "globals()")
    if target is type:
        classes = filter(None, map(class_of, first))
        return NOTHING.union(*(effects.heap.shared(cls, cls.__name__) for cls in classes))
    if target is super and len(given) == 2:
        bases = (x.target for x in first if isinstance(x, Shared))
        return frozenset(Parent(owner, cls) for cls in bases for owner in given[1])
    if target is getattr:
        return effects.every_attribute(first).union(*given[2:])
    if target is vars:
        return first
    if name in values.INSPECTORS:
        return NOTHING
    unbound = hasattr(target, "__objclass__") and name in values.CHANGING_METHODS
    if unbound or name in values.CHANGING_FUNCTIONS:
        effects.change(first, NOTHING.union(*given[1:]))
    # A class of daskmr's, such as a step, only keeps the functions that it is given.
    is_ours = isinstance(target, type) and target.__module__.startswith("daskmr.")
    if is_ours or name == "deepcopy":
        return frozenset([effects.heap.made(site)])
    if name in values.FOLDERS:
        start = NOTHING.union(*given[2:], *named.values())
        effects.call(NOTHING.union(*given[:2]), [start], {}, (site, "start"))
    if target is partial:
        effects.call(first, given[1:], named, site)
    return _call(effects, name, given, named, site)


def _call(effects: Effects, name: str, given: list[Value], named: Named, site: object) -> Value:
    """A library may loop over its arguments, call them, and return any of their items."""
    effects.change(named.get("out", NOTHING))
    arguments = NOTHING.union(*given, *named.values())
    items = effects.iterate(arguments)
    functions = frozenset(filter(_is_function, arguments))
    items |= effects.call(functions, [], {"*": items - functions}, (site, "callback"))
    result = effects.heap.made(site, items.union(*named.values()))
    if name in values.PAIRING:
        effects.heap.grow(effects.heap.inner(result).items, items)
    if name in values.VIEWS:
        return NOTHING.union(*given[:1], [result])
    return items | {result} if name in values.PICKERS else frozenset([result])


def _is_function(thing: Thing) -> bool:
    if isinstance(thing, Shared):
        return callable(thing.target)
    return isinstance(thing, Body | Method)
