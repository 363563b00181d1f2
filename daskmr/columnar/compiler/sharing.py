"""Telling from a routine whether a value that it yields could hold one object in two places.

On rows, ``yield key, (items, items)`` reaches the reducer as one list twice. Columns would give it
two lists. Only a callback that changes one of them, or uses ``is``, can tell.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Iterator
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.operations.registry import Attribute

#: The reason of the guard on a part of a group that is about to be changed.
PICKED = "a change to a value that is no dict"
#: What takes a part out of its first operand, or passes that on.
_SELECTORS = ("guard", "item", "fitted", "sequence", operator.getitem, Attribute("get"))
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def may_share(body: ir.Suite) -> bool:
    """Tell whether a yielded value could, if it proves to have several lists or dicts."""
    return any(_sources(pair.args[1]) > 1 for pair in ir.emitted(body))


def may_change(body: ir.Suite) -> bool:
    """Tell whether a row that is left to Python could have a part of its value changed in place."""
    nodes = _reached(body, lambda node: (*node.args, *node.params))
    guards = [one for one in nodes if one.op == "guard"]
    if any(one.params[1] is PICKED for one in guards):
        return True
    guards = [one for one in guards if one.params[1] is ir.IN_PLACE]
    return any(one.op in ("value", "loop item") for one in _reached(guards, _origins))


def _origins(node: ir.Node) -> tuple[Any, ...]:
    """Return what the object of ``node`` may be, or be a part of."""
    if node.kind in ir.SCALARS:
        return ()
    if node.op in ("before", "final"):
        return (node.params[0].initial,)
    is_new = node.op == "call" and node.params[0] in _ARITHMETIC
    return () if is_new else node.args[node.op == "select" :]


def _reached(start: Any, children_of: Callable[[ir.Node], tuple[Any, ...]]) -> Iterator[ir.Node]:
    """Yield each node in ``start`` once, and those that ``children_of`` leads to."""
    waiting, seen = [start], set()
    while waiting:
        if isinstance(one := waiting.pop(), tuple | list):
            waiting += one
        elif isinstance(one, ir.Node) and one not in seen:
            seen.add(one)
            waiting += () if one.op == "constant" else children_of(one)
            yield one


def _sources(node: ir.Node) -> int:
    """Count the parts of a value that could have an object in common. Two stands for more."""
    if node.kind in ir.SCALARS:
        return 0
    if node.op in ("tuple", "dict"):
        return max(sum(map(_sources, node.args)), node.kind is not tuple)
    while (node.params[0] if node.op == "call" else node.op) in _SELECTORS:
        if node.op == "call" and any(arg.kind not in ir.SCALARS for arg in node.args[2:]):
            return 2  # The default may be taken.
        node = node.args[0]
    is_parsed = node.op == "call" and node.params[0] is json.loads
    return 1 if is_parsed or node.op == "value" else 2
