"""Loops over sets whose order cannot matter, as in ``for word in set(words): yield word, page``.

Only Python can tell the order of a set, and asking it is slow. But if each turn yields under a key
of its own, and the pairs are then grouped by key, every order gives each key the same values.
"""

from __future__ import annotations

from dataclasses import replace

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.operations.containers import later
from daskmr.columnar.compiler.operations.registry import ANY, either, unnamed


def in_any_order(block: ir.Block) -> ir.Block:
    """Return ``block`` with such loops freed from Python's order. Its pairs will be grouped."""
    return list(map(_statement, block))


def _statement(one: ir.Statement) -> ir.Statement:
    if isinstance(one, ir.Branch):
        return ir.Branch(one.test, in_any_order(one.then), in_any_order(one.otherwise))
    if not isinstance(one, ir.Loop):
        return one
    turns = one.turns
    if turns.are_independent and _has_own_keys(one):
        (items,) = turns.sources
        members = unnamed(ANY, object, later("sets.unordered"), items)
        turns = replace(turns, sources=(either(members, items),))
    return ir.Loop(turns, in_any_order(one.body))


def _has_own_keys(loop: ir.Loop) -> bool:
    """Tell whether no two turns can yield equal keys, and none adds to a counter."""
    item, keys = loop.turns.items[0], {pair.args[0] for pair in ir.emitted(loop.body)}
    if len(keys) != 1 or any(isinstance(one, ir.Count) for one in ir.walk(loop.body)):
        return False
    (key,) = keys
    return key is item or (key.op == "tuple" and item in key.args)
