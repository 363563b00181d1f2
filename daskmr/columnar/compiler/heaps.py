"""Translating a loop that keeps its few largest items in a heap.

The loop appends all the items, and the largest are chosen after it. They are then in another order
than the heap's, so this is done only if the function sorts them before it looks at them.
"""

from __future__ import annotations

import ast
import heapq
from functools import partial
from typing import Any

from daskmr.columnar.compiler import entries, idioms, ir, syntax
from daskmr.columnar.compiler.ir import Outside
from daskmr.columnar.compiler.last_items import LastItems
from daskmr.columnar.compiler.operations.registry import operation
from daskmr.columnar.compiler.scope import Scope

#: The usual ways to write it, with a word in angle brackets for each part that the user names.
_PUSH = "if <len>(<heap>) < <size>:\n    <heappush>(<heap>, <item>)\n"
_FORMS = (
    _PUSH + "else:\n    <heappushpop>(<heap>, <item>)",
    _PUSH + "elif <item> > <heap>[0]:\n    <heapreplace>(<heap>, <item>)",
    "<heappush>(<heap>, <item>)\nif <len>(<heap>) > <size>:\n    <heappop>(<heap>)",
)
_PUSHPOP, _REPLACE, _POP = _FORMS
_FUNCTIONS = len, heapq.heappush, heapq.heappushpop, heapq.heapreplace, heapq.heappop


class Heaps(LastItems):
    """The part of the translator that deals with heaps of a bounded size."""

    def loop(self, statement: ast.For, scope: Scope) -> None:
        calls = (one for one in ast.walk(statement) if isinstance(one, ast.Call))
        pushes = [one for one in calls if syntax.name_of(one.func) == "heappush"]
        bounded = (partial(self._bounded, one, statement, scope) for one in pushes)
        self.first_of(scope, *bounded, partial(super().loop, statement, scope))

    def _bounded(self, push: ast.Call, statement: ast.For, scope: Scope) -> None:
        match push.args:
            case [ast.Name(id=name), item] if scope.owned.get(name) is list:
                statements, form, written = _statements_around(push, statement, scope)
            case _:
                raise Outside
        appended: Any = idioms.parsed(f"{name}.append(_)", push)
        appended.value.args = [item]
        new: dict[Any, Any] = {statements[-1]: idioms.parsed("pass", push), statements[0]: appended}
        loop, size = idioms.replaced(statement, new.get), self.value(written, scope)
        if (
            ir.literal(scope.variables[name], list)
            or ir.literal(size, int) < 1
            or syntax.free_names(written) & (syntax.assigned([statement]) | scope.changed)
            or (form == _REPLACE and syntax.has([item], ast.Call, ast.NamedExpr))  # It runs twice.
            or syntax.has([statement], ast.Return)
            or [one.id for one in syntax.names([loop])].count(name) > 1
            or scope.has_closures
            or not _is_only_sorted(name, statement, scope)
        ):
            raise Outside
        slow_code = self.slow_code
        self.loop(loop, scope)
        if self.slow_code != slow_code:
            raise Outside
        operands = [size, scope.variables[name]]
        self.check(kept := operation(["heapq.kept"], partial(_kept, form), operands, {}))
        self.bind(name, kept, scope)


def _statements_around(
    push: ast.Call, loop: ast.For, scope: Scope
) -> tuple[list[ast.stmt], str, ast.expr]:
    """Return the statements around ``push`` that have one of the ``_FORMS``, that, and its size."""
    words = dict(zip(map(ast.dump, push.args), ("<heap>", "<item>")))

    def named(size: ast.expr, part: ast.AST) -> ast.AST | None:
        word = "<size>" if part is size else words.get(ast.dump(part))
        found = scope.resolve(part) if isinstance(part, ast.expr) else None
        if found and any(found.params[0] is one for one in _FUNCTIONS):
            word = f"<{found.params[0].__name__}>"
        return ast.Name(word, ast.Load()) if word else None

    holders = (one for one in ast.walk(loop) if isinstance(one, ast.For | ast.If))
    for suite in (suite for one in holders for suite in (one.body, one.orelse)):
        for place in (n for n, one in enumerate(suite) if push in ast.walk(one)):
            statements = suite[place : place + (1 if isinstance(suite[place], ast.If) else 2)]
            match statements[-1]:
                case ast.If(test=ast.Compare(comparators=[size])) if not syntax.has(
                    [size], ast.Call
                ):
                    parts = (idioms.replaced(one, partial(named, size)) for one in statements)
                    if (text := "\n".join(map(ast.unparse, parts))) in _FORMS:
                        return statements, text, size
    raise Outside


def _is_only_sorted(name: str, loop: ast.For, scope: Scope) -> bool:
    """Tell whether nothing after the loop could see the order of a list's items."""
    if syntax.loops_around(loop, scope.tree) and not entries.has_own_items(name, loop, scope):
        return False  # The loop may run again, on a list that is no longer a heap.
    fine: set[ast.AST] = set(syntax.names([loop]))
    for place, statement in enumerate(scope.body):
        match statement:
            case ast.Expr(value=ast.Call(ast.Attribute(ast.Name(id=same), "sort")) as node) if (
                same == name and _has_no_key(node) and statement.lineno > loop.lineno
            ):
                fine.update(syntax.names(scope.body[place:]))
            case ast.Assign(targets=[ast.Name(id=same)]) if (
                same == name and statement.lineno > loop.lineno
            ):
                fine.update(syntax.names(scope.body[place + 1 :]))
    for one in ast.walk(scope.tree):
        if isinstance(one, ast.Call) and _has_no_key(one) and (callee := scope.resolve(one.func)):
            blind = sorted, len, heapq.nlargest, heapq.nsmallest
            fine.update(one.args[-1:] if any(callee.params[0] is f for f in blind) else ())
        elif isinstance(one, ast.If):
            fine.add(one.test)
        elif isinstance(one, ast.Assign | ast.AnnAssign):
            fine.update(one.targets if isinstance(one, ast.Assign) else [one.target])
    return all(one in fine for one in syntax.names(scope.body) if one.id == name)


def _has_no_key(node: ast.Call) -> bool:
    return all(one.arg == "reverse" for one in node.keywords)


def _kept(form: str, size: int, items: list[Any]) -> list[Any]:
    """Fill a real heap, which decides among items that are equal and yet differ."""
    heap: list[Any] = []
    for item in items:
        if len(heap) < size or form == _POP:
            heapq.heappush(heap, item)
            if len(heap) > size:
                heapq.heappop(heap)
        elif form == _PUSHPOP:
            heapq.heappushpop(heap, item)
        elif item > heap[0]:
            heapq.heapreplace(heap, item)
    return heap
