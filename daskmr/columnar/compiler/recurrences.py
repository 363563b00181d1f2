"""Finding reductions for a variable whose next value is written in terms of its last.

``run = run + 1 if x else 0`` and ``acc = add(acc, x)`` look as though each turn needed the one
before. But the expression for the end of a turn may show that the variable is only set, added to or
beaten, and then ``scans`` can do all turns at once. A tuple is carried as a variable for each item.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import count

from daskmr.columnar.compiler import ir, variables
from daskmr.columnar.compiler.assignments import SET, by_comparison, by_operator
from daskmr.columnar.compiler.ir import Carried, Node, Outside, Suite, Update

_MIRRORS = {
    operator.gt: operator.lt,
    operator.lt: operator.gt,
    operator.ge: operator.le,
    operator.le: operator.ge,
}
#: Each ``if`` in a row may double the ways through an expression.
_MAX_WAYS = 200


def updates(carried: Carried, end: Node) -> Suite:
    """Return updates that lead from the start of a turn to ``end``, or raise ``Outside``."""
    ways = count()

    def changed(old: Node, reduction: ir.Reduction, term: Node) -> Suite:
        if carried in term.reads:
            raise Outside
        return [*leading_to(old), Update(carried, reduction, term)]

    def leading_to(node: Node) -> Suite:
        node = _bare(node)
        if node is carried.before or node is ir.UNUSED:
            return []
        if carried not in node.reads:
            return [Update(carried, SET, node)]
        if next(ways) > _MAX_WAYS:
            raise Outside
        if _function(node) in (operator.add, operator.sub):
            return changed(node.args[0], by_operator(_function(node), False), node.args[1])
        if node.op != "select":
            raise Outside
        test, term, old = node.args
        if test.reads and ir.UNUSED in (term, old):  # The other rows have left the function.
            return leading_to(old if term is ir.UNUSED else term)
        if carried not in test.reads:
            return [ir.Branch(test, leading_to(term), leading_to(old))]
        if (beats := _function(test.args[0])) in _MIRRORS:
            left, right = test.args[0].args
            for new, last, sign in (left, right, beats), (right, left, _MIRRORS[beats]):
                if _is_same(new, term) and _is_same(last, old):
                    return changed(old, by_comparison(sign, False), _bare(new))
        raise Outside

    return leading_to(end)


def _function(node: Node) -> Callable[..., object] | None:
    return node.params[0] if node.op == "call" else None


def _bare(node: Node) -> Node:
    """Return ``node`` without the checks around it, which the body of the loop makes anyway."""
    while node.op in ("after", "guard"):
        node = node.args[-1]
    return node


def _is_same(one: Node, other: Node) -> bool:
    """Tell whether two expressions are written alike."""
    one, other = _bare(one), _bare(other)
    if one.op == other.op == "constant":
        return one.kind is other.kind and one.kind in (int, str) and one.params == other.params
    are_alike = _function(one) is _function(other) is operator.getitem
    return one is other or (are_alike and all(map(_is_same, one.args, other.args)))


def has_components(node: Node) -> bool:
    """Tell whether ``node`` is a short tuple or list that is written out."""
    return node.kind in (tuple, list) and bool(variables.fixed_items(node))


def rebuilt(shape: Node, change: Callable[[Node], Node]) -> Node:
    """Return nested tuples and lists like ``shape``, with ``change`` applied to each other item."""
    if not has_components(shape):
        return change(shape)
    items = [rebuilt(item, change) for item in variables.fixed_items(shape) or ()]
    return ir.pack(items, kind=shape.kind, fold=False)


def components(shape: Node, node: Node) -> list[Node]:
    """Return the items of ``node`` in the order of ``rebuilt``. It must have that ``shape``."""
    if not has_components(shape):
        return [ir.typed(node)]
    node, shapes = _bare(node), variables.fixed_items(shape) or []
    if node is ir.UNUSED:
        return [component for one in shapes for component in components(one, node)]
    if node.op == "select":
        test, *arms = node.args
        sides = (components(shape, arm) for arm in arms)
        return [ir.typed(variables.merged(test, *both)) for both in zip(*sides)]
    items = variables.fixed_items(node) or []
    if node.kind is not shape.kind or len(items) != len(shapes):
        raise Outside
    return [component for pair in zip(shapes, items) for component in components(*pair)]
