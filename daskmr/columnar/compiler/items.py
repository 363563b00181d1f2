"""Letting a reducer change one of its values, as in ``for row in rows: row["rank"] = n``.

No two values of a group are one object. So a variable that takes one of them owns it, provided
that the rest of the function reads nothing else through which it could reach that value. The same
holds for the two sides of a join, in the mapper that comes next.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from daskmr.columnar.compiler import ir, standard, syntax, variables
from daskmr.columnar.compiler.deferring import Deferring
from daskmr.columnar.compiler.ir import Node
from daskmr.columnar.compiler.nested import Nested
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library

#: The types of data that cannot refer to one of the values.
ATOMS = (*ir.SCALARS, date, datetime, timedelta)


class Items(Nested):
    """The part of the translator that finds the variables which own one of a reducer's values."""

    deferring: Deferring

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.group: Group | None = None
        self._owners: set[tuple[Scope, ast.expr]] = set()

    def visit(self, node: ast.stmt | ast.expr, scope: Scope) -> None:
        self.group = self.group or Group(scope)  # The first callback is translated first.
        super().visit(node, scope)

    def assign(self, target: ast.expr, node: Node, scope: Scope) -> None:
        super().assign(target, node, scope)
        if (scope, target) in self._owners and node.kind in (object, dict, list):
            scope.owned[syntax.name_of(target)] = node.kind

    def assignment(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        if (group := self.group) and scope is group.scope and len(targets) == 1:
            match source:
                case ast.Subscript(value=values, slice=index) if not isinstance(index, ast.Slice):
                    self._claim(group, targets[0], values, source)
                case ast.Call(args=[values]) if group.calls(source, "max", "min", "next"):
                    self._claim(group, targets[0], values, source)
                case ast.Name() if _takes_join_apart(source, scope) and not self.deferring.has_any:
                    sides = getattr(targets[0], "elts", ())
                    self._owners |= {
                        (scope, one)
                        for one in sides
                        if syntax.name_of(one) in scope.changed and isinstance(one, ast.Name)
                    }
        super().assignment(targets, source, scope)

    def loop(self, statement: ast.For, scope: Scope) -> None:
        if (group := self.group) and scope is group.scope:
            match statement.target, statement.iter:
                case ast.Tuple(elts=[_, target]), ast.Call(args=[values, *_]) if group.calls(
                    statement.iter, "enumerate"
                ):
                    self._claim(group, target, values, statement.iter)
                case target, values:
                    self._claim(group, target, values, values)
        super().loop(statement, scope)

    def _claim(self, group: Group, target: ast.expr, values: ast.expr, source: ast.expr) -> None:
        """Make ``target`` the owner of what ``source`` takes from ``values``, if that is exact."""
        scope, name = group.scope, syntax.name_of(target)
        self._owners.discard((scope, target))
        if not isinstance(target, ast.Name) or name not in scope.changed or self.deferring.has_any:
            return
        rest = after(source, scope.body)
        is_only_changed = name in syntax.mutated(rest) - syntax.assigned(rest)
        if not is_only_changed or syntax.has([source], ast.NamedExpr) or not group.has_only(values):
            return
        parts = [part for statement in rest for part in ast.walk(statement)]
        counted = {a for one in parts if group.calls(one, "len") for a in getattr(one, "args", ())}
        counted = set(filter(group.has_only, counted))  # The number of values stays as it is.
        read = {one.id for one in syntax.names(rest) if one not in counted} - {name}
        others = {
            other: node
            for other, node in scope.variables.items()
            if other in read and node not in (ir.UNSET, ir.UNKNOWN)
            if node.op not in ("constant", "key") and node.kind not in ATOMS
        }
        if all(_may_be_atom(node) for node in others.values()):
            for other, node in others.items():
                scope.variables[other] = ir.guard(node, ATOMS.__contains__, _SHARED)
            self._owners.add((scope, target))


_SHARED = "a variable that may refer to a value which is changed"


def _takes_join_apart(source: ast.Name, scope: Scope) -> bool:
    """Tell whether ``source`` is the only use of what a join gave, and is evaluated once."""
    pair = scope.variables.get(source.id, ir.UNSET)
    uses = [one for one in syntax.names(scope.body) if one.id == source.id]
    is_once = any(isinstance(one, ast.Assign) and one.value is source for one in scope.body)
    is_only_name = list(scope.variables.values()).count(pair) == 1
    return (
        (pair.op, pair.kind) == ("value", tuple) and uses == [source] and is_once and is_only_name
    )


def _may_be_atom(node: Node) -> bool:
    return node.kind is object and ir.is_value(node) and not variables.may_be_unset(node)


class Group:
    """What the syntax of the first callback shows about its values, if it is given a group."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        given = {name: variables.listed(node) for name, node in scope.variables.items()}
        #: The parameter that has the values, and the other parameters.
        self.own = {name for name, one in given.items() if one.op == "value" and one.kind is list}
        self.others = given.keys() - self.own

    def calls(self, node: ast.AST, *names: str) -> bool:
        """Tell whether ``node`` calls one of these functions of Python's, and gives no default."""
        if not isinstance(node, ast.Call) or not (callee := self.scope.resolve(node.func)):
            return False
        is_plain = all(one.arg not in (None, "default") for one in node.keywords)
        return is_plain and standard.full_name(callee.params[0]).removeprefix("builtins.") in names

    def has_only(self, node: ast.expr, seen: tuple[str, ...] = ()) -> bool:
        """Tell whether ``node`` gives only values of the group, and each at most once."""
        match node:
            case ast.Name(id=name):
                return name in seen or self._always_has_only(name, (*seen, name))
            case ast.Subscript(value=inner, slice=ast.Slice()):
                return self.has_only(inner, seen)
            case ast.Call(args=[inner]) if self.calls(node, "list", "sorted", "reversed"):
                return self.has_only(inner, seen)
            case ast.Call(args=[_, inner]) if self.calls(node, "heapq.nlargest", "heapq.nsmallest"):
                return self.has_only(inner, seen)
            case ast.ListComp(
                elt=ast.Name(id=item), generators=[ast.comprehension(ast.Name(id=same), inner)]
            ):
                return item == same and self.has_only(inner, seen)
        return False

    def _always_has_only(self, name: str, seen: tuple[str, ...]) -> bool:
        body = self.scope.body
        if name in self.others or name not in self.own | syntax.assigned(body):
            return False
        changes = (one.node for one in syntax.mutations(body) if syntax.name_of(one.root) == name)
        methods = {syntax.name_of(one.func) if isinstance(one, ast.Call) else "" for one in changes}
        sources = syntax.sources(body).get(name, ())
        return methods <= {"sort", "reverse"} and all(
            one and self.has_only(one, seen) for one in sources
        )


def after(source: ast.expr | ast.stmt, body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Return what may run after ``source``, or nothing if it is within a loop or a ``try``.

    A statement counts among that itself.
    """
    for place, statement in enumerate(body):
        rest = list(body[place + 1 :])
        match statement:
            case _ if statement is source:
                return [statement, *rest]
            case ast.For() if statement.iter is source:
                return [*statement.body, *statement.orelse, *rest]
            case ast.Assign() | ast.AnnAssign() if statement.value is source:
                return rest
            case ast.If():
                if inner := after(source, statement.body) or after(source, statement.orelse):
                    return inner + rest
    return []
