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
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.purity import is_new
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library

_LIST_METHODS = ("append", "extend", "insert", "remove", "reverse", "sort")


class Nested(Heaps):
    """The part of the translator that deals with changes to the inner parts of records."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        #: The parameters that are given a record, in which no object is twice.
        self._records: set[tuple[Scope, str]] = set()
        #: The calls that have given such a record, and the targets of loops that own their items.
        self._parsing: set[tuple[Scope, ast.expr]] = set()
        self._taking: set[tuple[Scope, ast.expr]] = set()

    def note_record(self, value: Node, scope: Scope) -> None:
        """Note that a function is called with a record to which nothing else refers."""
        for name in (name for name, one in scope.variables.items() if one is value):
            self._records.add((scope, name))
            if name in syntax.mutated([scope.tree]):
                scope.owned[name] = value.kind

    def assignment(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        super().assignment(targets, source, scope)
        self._parsing.discard((scope, source))
        node = scope.variables.get(syntax.name_of(targets[0]), ir.UNKNOWN)
        is_call = isinstance(source, ast.Call) and isinstance(targets[0], ast.Name)
        if is_call and is_parsed(node) and is_new(source, scope, self.library):
            self._parsing.add((scope, source))

    def assign(self, target: ast.expr, node: Node, scope: Scope) -> None:
        if is_taken := (scope, target) in self._taking:
            node = ir.guard(node, lambda kind: True, ir.IN_PLACE)
        super().assign(target, node, scope)
        if is_taken:
            scope.owned[syntax.name_of(target)] = object

    def loop(self, statement: ast.For, scope: Scope) -> None:
        """Let ``for item in order["items"]`` change its items, if nothing else reads that list."""
        names, target = syntax.names([statement.iter]), statement.target
        if len(names) == 1 and isinstance(target, ast.Name) and target.id in scope.changed:
            name, path = names[0].id, paths.followed(statement.iter)
            others = paths.leading_to(name, path, scope.body)
            if (
                path
                and self._is_record(name, scope)
                and not syntax.loops_around(statement, scope.tree)
                and all(one.node is statement.iter or _only_tests(one, scope) for one in others)
            ):
                self._taking.add((scope, target))
        super().loop(statement, scope)

    def _is_record(self, name: str, scope: Scope) -> bool:
        """Tell whether a variable only ever gets records that have just been read or parsed."""
        sources = syntax.sources(scope.body).get(name, [])
        is_given = name in (
            one.arg for one in ast.walk(scope.tree.args) if isinstance(one, ast.arg)
        )
        return ((scope, name) in self._records if is_given else bool(sources)) and all(
            one and (calls_loads(one, scope) or (scope, one) in self._parsing) for one in sources
        )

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
        if not self._is_record(name, scope) or not _is_unshared(name, path, statement, scope):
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
        self.suite([idioms.replaced(statement, lambda part: own if part is inner else None)], scope)
        if scope.variables[name] is not holders[0]:
            raise Outside
        new = variables.finished(scope.variables.pop(INNER))
        scope.owned.pop(INNER, None)
        for holder, key in zip(reversed(holders), reversed(path)):
            self.check(new := with_item(holder, constant(key), new))
        self.bind(name, new, scope)


def calls_loads(node: ast.expr, scope: Scope) -> bool:
    """Tell whether ``node`` is a plain call of ``json.loads``."""
    is_call = isinstance(node, ast.Call) and not node.keywords
    callee = scope.resolve(node.func) if is_call else None  # type: ignore[attr-defined]
    return callee is not None and callee.params[0] is json.loads


def is_parsed(node: Node) -> bool:
    """Tell whether each row of ``node`` is ``None``, or is just as ``json.loads`` has made it."""
    if node.op == "select":
        return all(map(is_parsed, node.args[1:]))
    if node.op == "call":
        return node.params[0] is json.loads and not node.params[2]
    return node.op == "constant" and node.params[0] is None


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
    loops = syntax.loops_around(statement, scope.tree)
    last_line = max(one.end_lineno or 0 for one in (statement, *loops))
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
    is_tested = isinstance(parent, ast.Compare) or node in syntax.tested(scope.tree)
    return is_read and (is_tested or (not rest and node in scope.borrowed))


def _only_tests(mention: paths.Mention, scope: Scope) -> bool:
    """Tell whether a mention gives its variable a record, or only asks if there is a field."""
    node, parent = mention.node, mention.parent
    if isinstance(parent, ast.Assign):
        return parent.targets == [node] and not mention.path
    if isinstance(parent, ast.Compare):  # An equality would look at the items.
        is_test = isinstance(parent.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot)
        is_field = ast.Constant in (type(parent.left), type(parent.comparators[0]))
        return is_test and is_field and len(parent.ops) == 1
    return node in syntax.tested(scope.tree)
