"""What a variable may stand for while it is translated, and how two paths' variables are merged.

A set or a dict that a loop fills is *built*: its variable stands for the list of what was put in
it, and the real object is made from that list where it is read.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import UNKNOWN, UNSET, UNUSED, Node, Outside, constant
from daskmr.columnar.compiler.operations.containers import later
from daskmr.columnar.compiler.operations.registry import (
    ANY,
    by_python,
    call,
    either,
    listing,
    unnamed,
)

#: No more items than this are translated one by one.
MAX_UNROLLED = 64
_FINISHED: WeakKeyDictionary[Node, Node] = WeakKeyDictionary()


def iterator(items: Node, names: Iterable[str] = ()) -> Node:
    """Return an iterator over the list ``items``, which Python would compute from ``names``."""
    return Node("iterator", Iterator, (items,), tuple(names))


def listed(node: Node) -> Node:
    """Return the list behind an iterator, or any other value as it is."""
    if node.op == "iterator":
        node = node.args[0]
        if has_counts(node):  # It counts only as far as it is read.
            raise Outside
    return node


def has_counts(node: Node) -> bool:
    """Tell whether ``node`` is a list whose statements add to counters, or are deferred."""
    return node.op == "list" and ir.has_effects(node.params[0])


def fixed_items(node: Node) -> list[Node] | None:
    """Return the items of a short sequence, if their number is known."""
    node = node.args[0] if node.op == "iterator" else node
    if node.op in ("tuple", "named tuple"):
        return list(node.args)
    if node.op == "constant" and node.kind in _ITERABLES and len(node.params[0]) <= MAX_UNROLLED:
        return list(map(constant, node.params[0]))
    return None


def items_by_key(node: Node) -> dict[Any, Node]:
    """Return the items of a short list or dict that is written out. Anything else has none."""
    if node.op == "dict":
        return dict(zip(node.params, node.args))
    items = fixed_items(node) or []
    if node.kind is dict and items:
        return {key: constant(value) for key, value in node.params[0].items()}
    return dict(enumerate(items)) if node.kind is list and node.op != "iterator" else {}


_ITERABLES = (
    *(str, tuple, list, range, set, frozenset, dict, Counter),
    *map(type, ({}.keys(), {}.values(), {}.items())),
)


def list_of(node: Node) -> Node:
    """Return the items of ``node``, of which Python might read only the first few."""
    return by_python(listing(iter), list, node) if node.kind is range else call(list, node)


def sequence(node: Node) -> Node:
    """Return the items that a loop over ``node`` would meet, as a list, a tuple or a string."""
    node = listed(node)
    if node.op in ("list", "tuple", "sequence"):
        return node
    kind = node.kind if node.kind in (list, tuple, str) else object
    return Node("sequence", kind, (ir.typed(node), list_of(node)))


def unpacked(node: Node, count: int, star: int | None = None, more: bool = False) -> list[Node]:
    """Return the items for ``count`` targets, of which one may be starred. ``more`` may be left."""
    if (items := fixed_items(node)) is not None and star is None and len(items) == count:
        return items
    least = count - (star is not None)
    whole = sequence(node if star is None else call(list, listed(node)))
    most = count if star is None and not more else 2**62
    fitted = Node("fitted", whole.kind, (whole,), (least, most))
    kind = str if whole.kind is str else object
    indices = range(count) if star is None else [*range(star), *range(star + 1 - count, 0)]
    items = [Node("item", kind, (fitted,), (index,)) for index in indices]
    if star is not None:
        rest = constant(slice(star, star + 1 - count or None))
        items.insert(star, ir.after(fitted, call(operator.getitem, whole, rest)))
    return items


def record(keys: list[Node], values: list[Node]) -> Node:
    """Return the dict of ``keys`` and ``values``."""
    names = [key.params[0] for key in keys if key.op == "constant" and key.kind is str]
    if len(set(names)) == len(keys) and any(value.op != "constant" for value in values):
        return Node("dict", dict, tuple(map(ir.typed, values)), tuple(names))
    pairs = ir.pack([ir.pack(pair) for pair in zip(keys, values)], kind=list)
    return call(dict, pairs)


def united(first: Node, second: Node) -> Node:
    """Return ``first | second``, for two plain dicts."""
    node = call(operator.or_, first, second)
    node.kind = dict
    return node


def _is_set(kind: type) -> bool:
    return kind is not ir.Unset


def maybe_unset(node: Node) -> Node:
    """Return a variable's value, so that reading it refuses the rows in which it is unset."""
    return ir.guard(node, _is_set, "a variable that is unset")


def unguarded(node: Node) -> Node:
    """Undo ``maybe_unset``."""
    return node.args[0] if node.op == "guard" and node.params[0] is _is_set else node


def may_be_unset(node: Node) -> bool:
    """Tell whether a variable with this value could be unset."""
    return node is UNSET or unguarded(node) is not node


def is_immutable(kind: type) -> bool:
    """Tell whether no operator changes data of this type in place."""
    return not hasattr(kind, "__iadd__") and not hasattr(kind, "__ior__")


def built(node: Node) -> Node:
    """Return an empty set, dict or bounded deque as one that is being built, or else ``node``."""
    if node.op != "constant":
        return node
    is_window = node.kind is deque and node.params[0].maxlen
    if (is_window or node.kind in (set, dict, Counter, defaultdict)) and not node.params[0]:
        return Node("built", node.kind, (constant([]),), (node.params[0], None))
    return node


def with_log(node: Node, log: Node, how: str | None = None) -> Node:
    """Return a built value with another list. ``how`` is the one way that its dict is filled."""
    empty, earlier = node.params
    if how and earlier not in (None, how):
        raise Outside
    return Node("built", node.kind, (log,), (empty, how or earlier))


def finished(node: Node) -> Node:
    """Return the object that a built value stands for. A ``defaultdict`` becomes a plain dict."""
    if node.op == "constant" and node.kind is defaultdict and not node.params[0]:
        return constant({})
    if node.op != "built":
        return node
    # Each use gets the same node, so that the object is made only once.
    if node not in _FINISHED:
        _FINISHED[node] = _made(node)
    return _FINISHED[node]


def _made(node: Node) -> Node:
    (log,), how = node.args, node.params[1]
    kind = dict if node.kind is defaultdict else node.kind
    if log.op == "constant" and not log.params[0]:
        return constant(node.params[0] if kind is deque else kind())
    if kind is deque:
        size = node.params[0].maxlen
        return call(deque, _last_items(log, size), constant(size))
    if kind is set:
        return call(set, log)
    if how is None:
        raise Outside

    def by_kernel(column: Any) -> Any:
        fields = later("sequences.fields_of")(later("sequences.iterated")(column))
        return later(f"dicts.{how}")(*fields, kind)

    in_python = by_python(_filled, kind, log, constant(how), constant(kind))
    return either(unnamed(ANY, kind, by_kernel, log), in_python)


def _last_items(items: Node, count: int) -> Node:
    """Return ``items[-count:]``, without first joining the long lists that it may be made of."""
    if items.op == "select" and UNUSED not in items.args:
        return ir.select(items.args[0], *(_last_items(arm, count) for arm in items.args[1:]))
    if items.op == "call" and items.params[0] is operator.add:
        items = call(operator.add, _last_items(items.args[0], count), items.args[1])
    return call(operator.getitem, items, constant(slice(-count, None)))


def of_distinct(pairs: Node) -> Node:
    """Return ``dict(pairs)``, for pairs whose keys are known to be distinct."""
    return either(unnamed(ANY, dict, later("dicts.of_distinct"), pairs), call(dict, pairs))


def _filled(entries: list[tuple[Any, Any]], how: str, kind: type) -> Any:
    result = kind()
    for key, value in entries:
        if how == "grouped":
            result.setdefault(key, []).append(value)
        else:
            result[key] = result.get(key, 0) + value if how == "tallied" else value
    return result


def merged(test: Node, then: Node, otherwise: Node) -> Node:
    """Return a variable after an ``if``, or ``UNKNOWN`` if no column could hold it."""
    if then is otherwise:
        return then
    if "instance" in (then.op, otherwise.op):
        return _merged_instances(test, then, otherwise)
    if UNUSED in (then, otherwise):
        used = otherwise if then is UNUSED else then
        if used.op == "constant" or not ir.is_value(used):
            return used
    are_alike = then.op == otherwise.op == "constant" and then.kind is otherwise.kind
    if are_alike and then.kind in (int, str, bool) and then.params == otherwise.params:
        return then
    if then.op == otherwise.op == "iterator" and not any(
        has_counts(a.args[0]) for a in (then, otherwise)
    ):
        items = merged(test, then.args[0], otherwise.args[0])
        return items if items is UNKNOWN else iterator(items, then.params + otherwise.params)
    try:
        if "built" in (then.op, otherwise.op):
            then, otherwise = built(then), built(otherwise)
            if then.op == otherwise.op and is_alike(then, otherwise):
                log = ir.select(test, then.args[0], otherwise.args[0])
                return with_log(then, log, otherwise.params[1])
            then, otherwise = finished(then), finished(otherwise)
        node = ir.select(test, unguarded(then), unguarded(otherwise))
    except Outside:
        return UNKNOWN
    return maybe_unset(node) if may_be_unset(then) or may_be_unset(otherwise) else node


def _merged_instances(test: Node, *arms: Node) -> Node:
    """Merge an instance, field by field, with another of its class or with ``None``."""
    model, parts = next(arm for arm in arms if arm.op == "instance"), []
    for arm in arms:
        if arm.op == "constant" and arm.params[0] is None:
            parts.append((arm, *[UNUSED] * len(model.params)))
        elif (arm.op, arm.kind, arm.params) == (model.op, model.kind, model.params):
            parts.append(arm.args)
        else:
            return UNKNOWN
    return Node(
        "instance", model.kind, tuple(merged(test, *two) for two in zip(*parts)), model.params
    )


def is_alike(one: Node, other: Node) -> bool:
    """Tell whether two built values start from the same empty object."""
    empties = one.params[0], other.params[0]
    settings = ({getattr(e, name, None) for e in empties} for name in ("default_factory", "maxlen"))
    return one.kind is other.kind and all(len(values) == 1 for values in settings)
