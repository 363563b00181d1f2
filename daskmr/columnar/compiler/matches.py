"""Rewriting ``match`` statements as the ``if`` statements they equal."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count

from daskmr.columnar.compiler import syntax
from daskmr.columnar.compiler.ir import Outside

#: The constants that the new statements read, whatever the function means by the usual names.
HELPERS = {
    "_isinstance_": isinstance,
    "_len_": len,
    "_as_list_": list,
    "_mapping_": (Mapping,),
    "_sequence_": (Sequence,),
    "_text_": (str, bytes),
}
#: A pattern such as ``int(n)`` matches the subject itself.
SELF_MATCHING = "bool", "dict", "float", "int", "list", "str", "tuple"


class AsIfs(ast.NodeTransformer):
    """Rewrites a tree in place. A statement with any other kind of pattern stays as it is."""

    def __init__(self, classes: set[str]) -> None:
        self._numbers = count()
        #: Those of ``SELF_MATCHING`` that have their usual meanings in the function.
        self._classes = classes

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
                rest = _located(self._tried(case, subject, rest), case.pattern)
            return [*_located(list(map(_assignment, names, parts)), node), *rest]
        return node

    def _tried(
        self, case: ast.match_case, subject: ast.expr, rest: list[ast.stmt]
    ) -> list[ast.stmt]:
        """Return the statements that do ``case`` if it matches, and otherwise the ``rest``."""
        captures: list[ast.stmt] = []
        test = self._test(case.pattern, subject, captures)
        if not case.guard:
            return [ast.If(test, captures + case.body, rest)]
        if not captures:
            return [ast.If(_all([test, case.guard]), case.body, rest)]
        # The names are bound even if the guard fails. Binding them again shows that they are set.
        flag = f"_matched_{next(self._numbers)}_"
        passed = ast.IfExp(case.guard, ast.Constant(True), ast.Constant(False))
        failed = _assignment(flag, ast.Constant(False))
        may_change = syntax.assigned([passed]) or syntax.has([case.pattern], ast.MatchStar)
        again = [] if may_change or syntax.mutated([passed]) else copy.deepcopy(captures)
        return [
            ast.If(test, [*captures, _assignment(flag, passed)], [failed]),
            ast.If(ast.Name(flag, ast.Load()), again + case.body, rest),
        ]

    def _test(self, pattern: ast.pattern, subject: ast.expr, captures: list[ast.stmt]) -> ast.expr:
        """Return the test that ``subject`` matches, and add to the ``captures`` that follow it."""
        tests: list[ast.expr] = []
        match pattern:
            case ast.MatchValue(value=value):
                return ast.Compare(subject, [ast.Eq()], [value])
            case ast.MatchSingleton(value=singleton):
                return ast.Compare(subject, [ast.Is()], [ast.Constant(singleton)])
            case ast.MatchOr(patterns=options):
                own: list[ast.stmt] = []
                tests = [self._test(one, subject, own) for one in options]
                if not own:
                    return ast.BoolOp(ast.Or(), tests)
            case ast.MatchAs() | ast.MatchStar():
                if inner := getattr(pattern, "pattern", None):
                    tests.append(self._test(inner, subject, captures))
                captures += [_assignment(pattern.name, subject)] if pattern.name else []
                return _all(tests)
            case ast.MatchClass(cls=ast.Name(id=name), patterns=[] | [_] as inners, kwd_attrs=[]):
                if name in self._classes:
                    tests = [self._test(one, subject, captures) for one in inners]
                    return _all([_is_instance(subject, name), *tests])
            case ast.MatchSequence(patterns=items):
                tests, parts = _as_sequence(subject, items)
                return _all(tests + [self._test(*each, captures) for each in zip(items, parts)])
            case ast.MatchMapping(keys=keys, patterns=items, rest=None):
                if all(isinstance(key, ast.Constant) for key in keys):
                    tests = [ast.Compare(key, [ast.In()], [subject]) for key in keys]
                    parts = [_item(subject, key) for key in keys]
                    tests += [self._test(*each, captures) for each in zip(items, parts)]
                    return _all([_is_instance(subject, "_mapping_"), *tests])
        raise Outside


def _as_sequence(
    subject: ast.expr, items: list[ast.pattern]
) -> tuple[list[ast.expr], list[ast.expr]]:
    """Return the tests that ``subject`` has room for ``items``, and its part for each of them."""
    size = len(items)
    star = next((n for n, one in enumerate(items) if isinstance(one, ast.MatchStar)), size)
    if isinstance(subject, ast.Tuple) and len(subject.elts) == size == star:
        return [], subject.elts
    parts = [_item(subject, ast.Constant(n if n < star else n - size)) for n in range(size)]
    if star < size:
        between = ast.Slice(ast.Constant(star), ast.Constant(star + 1 - size or None))
        parts[star] = _item(_call("_as_list_", subject), between)
    sign, least = (ast.GtE(), size - 1) if star < size else (ast.Eq(), size)
    return [
        _is_instance(subject, "_sequence_"),
        ast.UnaryOp(ast.Not(), _is_instance(subject, "_text_")),
        ast.Compare(_call("_len_", subject), [sign], [ast.Constant(least)]),
    ], parts


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _located(statements: list[ast.stmt], place: ast.AST) -> list[ast.stmt]:
    """Give the line of ``place`` to whatever has none."""
    for part in (part for statement in statements for part in ast.walk(statement)):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, place)
    return statements


def _call(helper: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper, ast.Load()), list(args), [])


def _is_instance(subject: ast.expr, classes: str) -> ast.expr:
    return _call("_isinstance_", subject, ast.Name(classes, ast.Load()))


def _item(subject: ast.expr, key: ast.expr) -> ast.expr:
    return ast.Subscript(subject, key, ast.Load())


def _all(tests: list[ast.expr]) -> ast.expr:
    needed = [one for one in tests if not (isinstance(one, ast.Constant) and one.value is True)]
    return ast.BoolOp(ast.And(), needed) if needed[1:] else [*needed, ast.Constant(True)][0]
