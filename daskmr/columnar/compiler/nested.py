"""Translating a change to an inner dict or list of a record, as in ``event["user"]["id"] = x``.

The inner object gets a variable, the statement changes that, and the result is put back. That is
exact if nothing else refers to the inner object, or to one that holds it. A record that has just
been read or parsed starts like that, and the function's syntax shows whether it stays so.
"""

from __future__ import annotations

import ast
import json
import operator

from daskmr.columnar.compiler import idioms, ir, paths, syntax, variables
from daskmr.columnar.compiler.changes import INNER, with_item
from daskmr.columnar.compiler.heaps import Heaps
from daskmr.columnar.compiler.ir import Outside, constant
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library

_LIST_METHODS = ("append", "extend", "insert", "remove", "reverse", "sort")
_TESTS = (ast.Compare, ast.UnaryOp, ast.BoolOp, ast.If, ast.IfExp)


class Nested(Heaps):
    """The part of the translator that deals with changes to the inner parts of records."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        #: The callbacks whose value an earlier one has made, perhaps with one object twice in it.
        self.given_made_values: set[Scope] = set()

    def nested(self, statement: ast.stmt, scope: Scope) -> None:
        """Translate a statement whose last act is to change an inner dict or list."""
        inner, kind, may_read = _changed_by(statement)
        name, path = paths.split(inner)
        is_plain = path and not syntax.has([statement], ast.NamedExpr)
        if not is_plain or scope.owned.get(name) not in (dict, object):
            raise Outside
        if name in syntax.assigned([statement]) or any(
            name in scope.read_later(e) for e in may_read
        ):
            raise Outside
        if scope in self.given_made_values or not _is_unshared(name, path, statement, scope):
            raise Outside
        holders = [scope.variables[name]]
        for key in path:
            wanted = kind if len(holders) == len(path) else dict
            item = call(operator.getitem, holders[-1], constant(key))
            holders.append(ir.guard(item, (wanted,).__contains__, ir.IN_PLACE))
            holders[-1].kind = wanted
        self.check(holders[-1])
        scope.variables[INNER], scope.owned[INNER] = holders.pop(), kind
        own = ast.Name(INNER, ast.Load())
        self.block([idioms.replaced(statement, lambda part: own if part is inner else None)], scope)
        if scope.variables[name] is not holders[0]:
            raise Outside
        new = variables.finished(scope.variables.pop(INNER))
        scope.owned.pop(INNER, None)
        for holder, key in zip(reversed(holders), reversed(path)):
            self.check(new := with_item(holder, constant(key), new))
        self.bind(name, new, scope)


def _changed_by(statement: ast.stmt) -> tuple[ast.expr, type, list[ast.expr]]:
    """Return what a statement changes, its likely type, and what may be read during the change."""
    match statement:
        case (
            ast.Assign(targets=[ast.Subscript(value=inner, slice=key)])
            | ast.AugAssign(target=ast.Subscript(value=inner, slice=key))
            | ast.Delete(targets=[ast.Subscript(value=inner, slice=key)])
        ):
            return inner, list if _is_int(key) else dict, []
        case (
            ast.Expr(value=ast.Call(func=ast.Attribute(value=inner, attr=method)) as node)
            | ast.Assign(
                targets=[ast.Name()],
                value=ast.Call(func=ast.Attribute(value=inner, attr=method)) as node,
            )
        ) if method in (*_LIST_METHODS, "pop", "update"):
            operands = [*node.args, *(one.value for one in node.keywords)]
            is_list = method in _LIST_METHODS or (method == "pop" and all(map(_is_int, node.args)))
            return inner, list if is_list else dict, [] if method == "append" else operands
    raise Outside


def _is_int(key: ast.expr) -> bool:
    return ast.unparse(key).removeprefix("-").isdigit()


def _is_unshared(name: str, path: paths.Path, statement: ast.stmt, scope: Scope) -> bool:
    """Tell whether only ``name`` leads to the object at ``path``, when ``statement`` runs."""
    for source in syntax.sources(scope.body).get(name, ()):
        is_call = isinstance(source, ast.Call) and not source.keywords
        callee = scope.resolve(source.func) if is_call else None  # type: ignore[union-attr]
        if not callee or callee.params[0] is not json.loads:
            return False
    loops = (one for one in ast.walk(scope.tree) if isinstance(one, ast.For | ast.While))
    started = (one for one in (statement, *loops) if one.lineno <= statement.lineno)
    last_line = max(one.end_lineno or 0 for one in started)
    mentions = paths.leading_to(name, path, scope.body)
    return all(_keeps_none(one, path, scope) for one in mentions if one.node.lineno <= last_line)


def _keeps_none(mention: paths.Mention, path: paths.Path, scope: Scope) -> bool:
    """Tell whether a mention makes no other reference to an object on the way to ``path``."""
    node, parent, rest = mention.node, mention.parent, len(path) - len(mention.path)
    if isinstance(parent, ast.Delete | ast.Expr):
        return True
    if isinstance(parent, ast.Assign) and parent.targets == [node]:
        return not mention.path or syntax.is_fresh(parent.value, scope.is_standard, rest + 1)
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store)
    return is_read and node in scope.borrowed and (not rest or isinstance(parent, _TESTS))
