"""Translating a mapper's loop that reads or replaces the last item of the list that it fills.

That item is kept in a variable, and joins the list only when the next one comes. So the loop no
longer reads its list, which columns cannot do without a copy for each turn.
"""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from daskmr.columnar.compiler import idioms, ir, syntax
from daskmr.columnar.compiler.ir import Outside
from daskmr.columnar.compiler.loops import Loops
from daskmr.columnar.compiler.scope import Scope


class LastItems(Loops):
    """The part of the translator that deals with ``items[-1]`` in a loop."""

    has_groups: bool

    def loop(self, statement: ast.For, scope: Scope) -> None:
        # Such a loop goes turn by turn, so Python is quicker for a reducer's, which may be long.
        parts = () if self.has_groups else ast.walk(statement)
        names = dict.fromkeys(filter(None, map(_list_of_last, parts)))
        ways = (partial(self._holding_back, name, statement, scope) for name in names)
        self.first_of(scope, partial(super().loop, statement, scope), *ways)

    def _holding_back(self, name: str, statement: ast.For, scope: Scope) -> None:
        if scope.owned.get(name) is not list or ir.literal(scope.variables[name], list):
            raise Outside
        last, has_last, new = (syntax.derived(word, name) for word in ("last", "has_last", "new"))
        release, tests = f"if {has_last}: {name}.append({last})", syntax.tested(statement)
        own: set[ast.AST] = set()

        def written(text: str, place: ast.AST, value: ast.expr) -> Any:
            """Parse some statements, the first of which is given ``value``."""
            suite: Any = idioms.parsed("if True:\n " + text.replace("\n", "\n "), place)
            own.update(ast.walk(suite))
            suite.body[0].value = idioms.replaced(value, changed)
            return suite

        def changed(part: ast.AST) -> Any:
            match part:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(same), "append"), [item], [])):
                    text = f"{new} = _\n{release}\n{last} = {new}\n{has_last} = True"
                    return written(text, part, item) if same == name else None
                case ast.Assign([target], value) if _list_of_last(target) == name:
                    return written(f"{last} = _\nassert {has_last}", part, value)
                case ast.AugAssign(target, op, value) if _list_of_last(target) == name:
                    suite = written(f"{last} += _\nassert {has_last}", part, value)
                    suite.body[0].op = op
                    return suite
                case ast.Subscript(ctx=ast.Load()) if _list_of_last(part) == name:
                    return idioms.parsed(f"{last} if {has_last} else [][0]", part).value  # type: ignore[attr-defined]
                case ast.Name(id=same) if same == name and part in tests:
                    return ast.Name(has_last, ast.Load())
            return None

        loop, regions = idioms.replaced(statement, changed), self.regions
        is_read = any(one.id == name and one not in own for one in syntax.names([loop]))
        has_functions = scope.has_closures or syntax.has([statement], ast.FunctionDef)
        if is_read or has_functions or name in syntax.sources([statement]) or statement.orelse:
            raise Outside
        scope.variables.update({last: ir.NONE, has_last: ir.FALSE})
        self.suite([loop, idioms.parsed(release, statement)], scope)
        if self.regions > regions:
            raise Outside


def _list_of_last(node: ast.AST) -> str:
    """Return the variable in the like of ``items[-1]``."""
    match node:
        case ast.Subscript(ast.Name(name), ast.UnaryOp(ast.USub(), ast.Constant(value=int(1)))):
            return name
    return ""
