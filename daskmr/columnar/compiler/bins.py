"""Rewriting a loop that only adds to the items of a list, as ``hours[hour] += 1`` does.

The loop lists each place with its amount, and one operation after it makes all the additions. So
the time does not grow with the length of the list, as it does with a variable for each item.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from functools import partial
from typing import Any

from daskmr.columnar.compiler import idioms, ir, syntax, variables
from daskmr.columnar.compiler.ir import Node, Outside
from daskmr.columnar.compiler.operations.containers import later
from daskmr.columnar.compiler.operations.registry import LIST, by_python, either, unnamed
from daskmr.columnar.compiler.picks import Picks
from daskmr.columnar.compiler.scope import Scope

#: For no more items than this, a variable for each is as quick.
_FEW_BINS = 3


class Bins(Picks):
    """The part of the translator that deals with such loops."""

    #: How many ``try`` statements surround this point.
    try_depth = 0

    def loop(self, statement: ast.For, scope: Scope) -> None:
        read = scope.read_later(statement.iter)
        own = sorted((syntax.mutated([statement]) & scope.owned.keys()) - read)
        may_wait = not self.try_depth and not scope.has_closures
        for name in own if may_wait else ():
            with suppress(Outside, ir.Refusal):
                self.first_of(scope, partial(self._listing, name, statement, scope))
                return
        super().loop(statement, scope)

    def _listing(self, name: str, statement: ast.For, scope: Scope) -> None:
        additions = syntax.derived("additions", name)
        start = _start_of(scope.variables[name])
        if not start or not (loop := _with_additions_listed(statement, name, additions)):
            raise Outside
        scope.forget_readers([name])
        scope.variables[additions], scope.owned[additions] = ir.constant([]), list
        self.loop(loop, scope)
        scope.owned.pop(additions, None)
        self.check(bins := _added_up(start, ir.typed(scope.variables.pop(additions))))
        if len(start) <= variables.MAX_UNROLLED:
            bins = ir.pack(variables.unpacked(bins, len(start)), kind=list)
        self.bind(name, bins, scope)


def _start_of(node: Node) -> list[Any] | None:
    """Return the items of a list that is written out, if they are all ints or all floats."""
    if node.kind is not list or node.op not in ("constant", "tuple"):
        return None
    if node.op == "tuple" and any(one.op != "constant" for one in node.args):
        return None
    items = [one.params[0] for one in node.args] if node.op == "tuple" else node.params[0]
    is_plain = set(map(type, items)) in ({int}, {float}) and all(map(ir.is_plain, items))
    return items if is_plain and len(items) > _FEW_BINS else None


def _with_additions_listed(loop: ast.For, name: str, additions: str) -> ast.For | None:
    """Return ``loop`` with appends to ``additions``, if it does nothing else with ``name``."""
    places = []

    def change(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.AugAssign(
                target=ast.Subscript(value=ast.Name(id=owner), slice=place), op=ast.Add()
            ) if owner == name and not isinstance(place, ast.Slice | ast.Tuple):
                places.append(place)
                appending: Any = idioms.parsed(f"{additions}.append((0, 0))", node)
                appending.value.args[0].elts = [place, node.value]
                return appending  # type: ignore[no-any-return]
        return None

    # An addition that fails does so only after the loop, so nothing else may come of it first.
    if syntax.has([loop], ast.Return, ast.Try, ast.Yield, ast.YieldFrom, ast.While):
        return None
    new = idioms.replaced(loop, change)
    if all(isinstance(place, ast.Constant) for place in places):
        return None
    return None if any(one.id == name for one in syntax.names([new])) else new


def _added_up(start: list[Any], additions: Node) -> Node:
    """Return the list that ``start`` becomes by some ``additions``."""
    kernel = later("bins.added_up", start, len(start) <= variables.MAX_UNROLLED)
    in_python = by_python(_in_python, list, ir.constant(tuple(start)), additions)
    return either(unnamed(LIST, list, kernel, additions), in_python)


def _in_python(start: tuple[Any, ...], additions: list[tuple[Any, Any]]) -> list[Any]:
    bins = list(start)
    for place, amount in additions:
        bins[place] += amount
    return bins
