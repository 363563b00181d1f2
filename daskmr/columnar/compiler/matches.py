"""Rewriting ``match`` statements that compare with values as the ``if`` statements they equal."""

from __future__ import annotations

import ast
from contextlib import suppress
from itertools import count

from daskmr.columnar.compiler.ir import Outside


class AsIfs(ast.NodeTransformer):
    """Rewrites a tree in place. A statement with any other kind of pattern stays as it is."""

    def __init__(self) -> None:
        self._numbers = count()

    def visit_Match(self, node: ast.Match) -> ast.Match | list[ast.stmt]:
        self.generic_visit(node)
        is_tuple = isinstance(node.subject, ast.Tuple)
        parts = node.subject.elts if isinstance(node.subject, ast.Tuple) else [node.subject]
        names = [f"_matched_{next(self._numbers)}_" for _ in parts]
        loads: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
        subject = ast.Tuple(loads, ast.Load()) if is_tuple else loads[0]
        if any(isinstance(part, ast.Starred) for part in parts):
            return node
        with suppress(Outside):
            rest: list[ast.stmt] = []
            for case in reversed(node.cases):
                rest = _located(_tried(case, subject, rest), case.pattern)
            return [*_located(list(map(_assignment, names, parts)), node), *rest]
        return node


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _located(statements: list[ast.stmt], place: ast.AST) -> list[ast.stmt]:
    """Give the line of ``place`` to whatever has none."""
    for part in (part for statement in statements for part in ast.walk(statement)):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, place)
    return statements


def _tried(case: ast.match_case, subject: ast.expr, rest: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements that do ``case`` if it matches, and otherwise the ``rest``."""
    pattern, before = case.pattern, []
    if isinstance(pattern, ast.MatchAs) and pattern.name and not pattern.pattern:
        before = [_assignment(pattern.name, subject)]
        pattern = ast.MatchAs()
    test = _test(pattern, subject)
    return [*before, ast.If(_all([test, case.guard or ast.Constant(True)]), case.body, rest)]


def _test(pattern: ast.pattern, subject: ast.expr) -> ast.expr:
    match pattern, subject:
        case ast.MatchValue(value=value), _:
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(value=singleton), _:
            return ast.Compare(subject, [ast.Is()], [ast.Constant(singleton)])
        case ast.MatchOr(patterns=options), _:
            return ast.BoolOp(ast.Or(), [_test(one, subject) for one in options])
        case ast.MatchAs(pattern=None, name=None), _:
            return ast.Constant(True)
        case ast.MatchSequence(patterns=items), ast.Tuple(elts=parts) if len(items) == len(parts):
            return _all(list(map(_test, items, parts)))
    raise Outside


def _all(tests: list[ast.expr]) -> ast.expr:
    needed = [one for one in tests if not (isinstance(one, ast.Constant) and one.value is True)]
    return ast.BoolOp(ast.And(), needed) if needed[1:] else [*needed, ast.Constant(True)][0]
