"""Loops over sets whose order cannot matter, as in ``for word in set(words): yield word, page``.

Only Python can tell the order of a set, and asking it is slow. But if each turn yields under a key
of its own, or all yield one value, and the pairs are then grouped by key, every order gives each
key the same values.
"""

from __future__ import annotations

from dataclasses import replace

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.operations.containers import later
from daskmr.columnar.compiler.operations.registry import ANY, either, unnamed

#: The nodes that depend on nothing but the record and their own ``args``.
_STEADY_OPS = {
    "constant",
    "key",
    "value",
    "tuple",
    "dict",
    "call",
    "either",
    "after",
    "guard",
    "sequence",
    "fitted",
    "item",
}


def in_any_order(suite: ir.Suite) -> ir.Suite:
    """Return ``suite`` with such loops freed from Python's order. Its pairs will be grouped."""
    return list(map(_statement, suite))


def _statement(one: ir.Statement) -> ir.Statement:
    if isinstance(one, ir.Branch):
        return ir.Branch(one.test, in_any_order(one.then), in_any_order(one.otherwise))
    if not isinstance(one, ir.Loop):
        return one
    turns = one.turns
    if turns.are_independent and _suits_any_order(one):
        (items,) = turns.sources
        members = unnamed(ANY, object, later("sets.unordered"), items)
        turns = replace(turns, sources=(either(members, items),))
    return ir.Loop(turns, in_any_order(one.body))


def _suits_any_order(loop: ir.Loop) -> bool:
    """Tell whether turns that yield equal keys have the same value, and none adds to a counter."""
    if any(isinstance(one, ir.Count) for one in ir.walk(loop.body)):
        return False
    item, pairs = loop.turns.items[0], list(ir.emitted(loop.body))
    keys, values = ({pair.args[place] for pair in pairs} for place in (0, 1))
    are_own = (key is item or (key.op == "tuple" and item in key.args) for key in keys)
    return (len(keys) == 1 and all(are_own)) or (len(values) == 1 and _is_steady(*values))


def _is_steady(node: ir.Node) -> bool:
    """Tell whether ``node`` is sure to be the same in all the turns of a record's loops."""
    pending, seen = [node], {node}
    while pending:
        one = pending.pop()
        if one.op not in _STEADY_OPS:
            return False
        pending += set(one.args) - seen
        seen.update(one.args)
    return True
