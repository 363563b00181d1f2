"""Leaving a loop that yields to Python, as a region that gives the list of what it has yielded.

What comes before such a loop, which is usually the parsing, then stays in columns. Each ``yield``
becomes an append of one flat tuple, from which the translator builds the real item again.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from daskmr.columnar.compiler import idioms, ir, regions, syntax, variables
from daskmr.columnar.compiler.ir import Node, Outside
from daskmr.columnar.compiler.purity import Proof
from daskmr.columnar.compiler.scope import Scope
from daskmr.memory.copying import copy_of

#: A record that yields this many falls back, since Python need not hold all of its items.
MOST_ITEMS = 2**16
_HELPERS = {"_len_": len, "_hash_": hash, "_deep_copy_": copy_of, "_failure_": TypeError}
_BOUND = "if _len_(_items_) >= _room_: raise _failure_"


class Yielding(NamedTuple):
    """The call of a region, and what comes of it."""

    call: Node
    #: The new value of each variable that the loop may change.
    values: dict[str, Node]
    has_returned: Node
    items: Node
    #: Gives what was yielded, from one of the ``items``.
    rebuilt: Callable[[Node], Node]


def loop(code: ast.For | ast.While, scope: Scope, proof: Proof) -> Yielding:
    """Return a call that runs a loop which yields, or raise ``Outside``."""
    parts = list(ast.walk(code))
    yields = {one: one.value for one in parts if isinstance(one, ast.Expr) and _is_yield(one.value)}
    returns = [one for one in parts if isinstance(one, ast.Return)]
    is_odd = any(isinstance(one, ast.FunctionDef) or getattr(one, "finalbody", 0) for one in parts)
    if is_odd or sum(map(_is_yield, parts)) > len(yields) or any(one.value for one in returns):
        raise Outside
    region, outputs, closing = regions.opened(code, scope, proof, _read_after(code, scope))
    region.capture(_HELPERS)
    whole = ast.parse("_item_", mode="eval").body
    given = [whole if isinstance(one, ast.YieldFrom) else _value(one) for one in yields.values()]
    leaves, rebuilt = _taken_apart(given)
    keeping = [_BOUND, "_items_.append(_item_)"]
    if proof.has_changes:
        # The loop, or a generator that it reads, may go on to change an item. A callback's pair is
        # taken as it was when it was yielded, but a helper's caller would keep the object itself.
        changeable = "_room_ = 0" if scope.caller else "_item_ = _deep_copy_(_item_)"
        keeping.insert(0, f"try: _hash_(_item_)\nexcept _failure_: {changeable}")

    def ending(has_returned: bool) -> list[ast.stmt]:
        # The loop's own `except` clause may have caught the error for a lack of room.
        last = f"{has_returned}, " * bool(returns) + "_items_,"
        return ast.parse(f"{_BOUND}\n{closing}{last}").body

    def changed(part: ast.AST) -> ast.AST | None:
        new: Any = ast.parse("if True: pass").body[0]
        if isinstance(part, ast.Return):
            new.body = ending(True)
        elif isinstance(part, ast.Expr) and part in yields:
            if isinstance(part.value, ast.YieldFrom):
                new = ast.parse("for _item_ in _: pass").body[0]
                new.iter = part.value.value
            body: Any = ast.parse("\n".join(["_item_ = None,", *keeping])).body
            place = list(yields).index(part)
            body[0].value.elts = [leaf[place] for leaf in leaves] or body[0].value.elts
            new.body = body
        else:
            return None
        return new  # type: ignore[no-any-return]

    def whole_item(item: Node) -> Node:
        return rebuilt(iter(variables.unpacked(item, len(leaves) or 1)))

    start = ast.parse(f"_items_, _room_ = [], {MOST_ITEMS}").body
    call = region.call([*start, idioms.replaced(code, changed), *ending(False)], tuple)
    results = variables.unpacked(call, len(outputs) + bool(returns) + 1)
    has_returned = results[-2] if returns else ir.FALSE
    return Yielding(call, region.values(outputs, results), has_returned, results[-1], whole_item)


def _is_yield(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _value(node: Any) -> ast.expr:
    if not node.value:
        raise Outside
    return node.value  # type: ignore[no-any-return]


def _read_after(code: ast.stmt, scope: Scope) -> set[str] | None:
    """Return the names in the statements after ``code``, if nothing before it can run again."""
    earlier = [one for one in syntax.own_nodes(scope.body) if _line(one) < code.lineno]
    has_functions = any(isinstance(one, ast.Lambda | ast.FunctionDef) for one in earlier)
    if has_functions or syntax.loops_around(code, scope.tree):
        return None
    return {one.id for one in syntax.names(scope.body) if _line(one) > (code.end_lineno or 0)}


def _line(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _taken_apart(
    given: Sequence[Any],
) -> tuple[list[Sequence[ast.expr]], Callable[[Iterator[Node]], Node]]:
    """Return the varying parts of the tuples that all of ``given`` are, and what joins them up."""
    if all(isinstance(one, ast.Constant) for one in given) and len(set(map(ast.dump, given))) == 1:
        return [], lambda _: ir.constant(given[0].value)
    sizes = {len(one.elts) if isinstance(one, ast.Tuple) else 0 for one in given}
    if len(sizes) > 1 or 0 in sizes or any(ast.Starred in map(type, one.elts) for one in given):
        return [given], next
    parts = list(map(_taken_apart, zip(*(one.elts for one in given))))
    leaves = [leaf for some, _ in parts for leaf in some]
    return leaves, lambda nodes: ir.pack([rebuilt(nodes) for _, rebuilt in parts])
