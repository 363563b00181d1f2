"""Rewriting some common ways to write things as others, for which the translator has kernels."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from daskmr.columnar.compiler import syntax
from daskmr.columnar.compiler.ir import Outside

_Tree = TypeVar("_Tree", bound=ast.AST)


def replaced(tree: _Tree, change: Callable[[ast.AST], ast.AST | None]) -> _Tree:
    """Return ``tree`` with what ``change`` gives in place of some parts. It shares the others."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            items = list(map(visit, part))
            return part if all(new is old for new, old in zip(items, part)) else items
        if not isinstance(part, ast.AST):
            return part
        if new := change(part):
            return ast.copy_location(new, part)
        fields = {name: visit(value) for name, value in ast.iter_fields(part)}
        if all(value is getattr(part, name) for name, value in fields.items()):
            return part
        vars(new := copy.copy(part)).update(fields)
        return new

    return visit(tree)  # type: ignore[no-any-return]


def parsed(text: str, place: ast.AST) -> ast.stmt:
    """Return the statement ``text``, whose errors are blamed on the line of ``place``."""
    statement = ast.parse(text).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement


def first_steps(node: ast.AST, *passed: ast.expr) -> list[tuple[ast.AST, Sequence[ast.expr]]]:
    """Return the parts of ``node`` that Python starts with. Each is inside the next one.

    With each come the names, methods and literals that Python evaluates before it.
    """
    parts: Sequence[ast.expr | None]
    own = node, passed
    match node:
        case ast.Call(func=ast.Name()):
            parts = [node.func, *node.args]
        case ast.Call(func=ast.Attribute(value=ast.Name() as owner)):
            parts, passed = node.args, (*passed, owner, node.func)
        case ast.Call(func=first) | ast.If(test=first) | ast.UnaryOp(operand=first):
            parts = [first]
        case ast.AugAssign(target=ast.Name()):
            parts = [node.target, node.value]
        case ast.Assign() | ast.Expr() | ast.Return() | ast.Yield():
            parts = [node.value]
        case ast.Attribute() | ast.Subscript():
            parts = [node.value]
        case ast.Tuple():
            parts = node.elts
        case ast.BinOp() | ast.Compare():
            parts = [node.left]
        case _:
            return []
    for part in filter(None, parts):
        if not isinstance(part, ast.Name | ast.Constant):
            return [*first_steps(part, *passed), own]
        passed = (*passed, part)
    return [own]


def counter_of(loop: ast.While) -> tuple[str, ast.expr, ast.expr, bool]:
    """Return a counting loop's variable, its end, its step, and whether it does the end too."""
    match loop.test, loop.body[-1]:
        case (
            ast.Compare(
                left=ast.Name(id=name), ops=[ast.Lt() | ast.LtE() as op], comparators=[end]
            ),
            ast.AugAssign(target=ast.Name(id=same), op=ast.Add(), value=step),
        ) if name == same and not (loop.orelse or syntax.jumps(loop.body, ast.Break, ast.Continue)):
            return name, end, step, isinstance(op, ast.LtE)
    raise Outside


def choose_owners_first(tree: ast.AST) -> None:
    """Write the like of ``(left if test else right).append(x)`` as an ``if``, in place."""

    def with_owner(statement: ast.stmt, choice: ast.IfExp, owner: ast.expr) -> list[ast.stmt]:
        return [copy.deepcopy(statement, {id(choice): owner})]

    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.If)]
    for suite in (suite for node in loops for suite in (node.body, node.orelse)):
        for place, statement in enumerate(suite):
            match statement:
                case (
                    ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.IfExp() as choice)))
                    | ast.Assign(
                        targets=[ast.Subscript(value=ast.IfExp() as choice)],
                        value=ast.Name() | ast.Constant(),
                    )
                ) if not syntax.has([choice], ast.NamedExpr):
                    arms = (
                        with_owner(statement, choice, one) for one in (choice.body, choice.orelse)
                    )
                    suite[place] = ast.copy_location(ast.If(choice.test, *arms), statement)


def add_members_always(tree: ast.AST) -> None:
    """Move the ``seen.add(x)`` from under ``if x not in seen`` to before it, in place.

    Adding a member twice does nothing, and the set then no longer depends on itself.
    """
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.If)]
    for suite in (suite for node in nodes for suite in (node.body, node.orelse)):
        for place, statement in reversed(list(enumerate(suite))):
            match statement:
                case ast.If(
                    test=ast.Compare(
                        ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Name()]
                    ) as test
                ) if not syntax.has([test], ast.Call, ast.NamedExpr):
                    arm = statement.body if isinstance(op, ast.NotIn) else statement.orelse
                    start = 0
                    if not arm and isinstance(statement.body[-1], ast.Continue | ast.Break):
                        arm, start = suite, place + 1
                    if added := _addition(test, arm[start:], tree):
                        arm[arm.index(added)] = parsed("pass", test)
                        name = f"_test_{test.lineno}_{test.col_offset}_"
                        noted: Any = parsed(f"{name} = {name}", test)
                        noted.value, statement.test = test, noted.value
                        suite[place:place] = noted, added


def _addition(test: ast.Compare, suite: list[ast.stmt], tree: ast.AST) -> ast.stmt | None:
    """Return the statement that adds the member which ``test`` seeks, if it could come first."""
    owner = syntax.name_of(test.comparators[0])
    wanted = ast.unparse(ast.parse(f"{owner}.add(({ast.unparse(test.left)}))"))
    place = next((n for n, one in enumerate(suite) if ast.unparse(one) == wanted), None)
    if place is None:
        return None
    sources = syntax.sources([tree]).get(owner, [None])
    is_set = all(one and ast.unparse(one) == "set()" for one in sources)
    # Only an append of what is at hand is sure not to look at the set.
    read, passed = {name.id for name in syntax.names([test])}, map(ast.unparse, suite[:place])
    appends = [re.fullmatch(r"(\w+)\.append\((\w+)\)", text) for text in passed]
    is_free = all(one and one[1] not in read and one[2] != owner for one in appends)
    may_catch = place and any(isinstance(one, ast.Try) for one in ast.walk(tree))
    return suite[place] if is_set and is_free and not may_catch else None


def merge_first_entries(tree: ast.AST) -> None:
    """Write the like of ``if k not in d: d[k] = 0`` and ``d[k] += n`` as one statement, in place.

    That is done for a dict which starts empty, and which nothing else changes. Within a ``try``
    it is not, since a clause could see the first entry of a statement that has failed.
    """
    tried = {part for one in ast.walk(tree) if isinstance(one, ast.Try) for part in ast.walk(one)}
    found = [one for node in ast.walk(tree) if node not in tried for one in _first_entries(node)]
    for name in {one[0] for one in found}:
        own = [one for one in found if one[0] == name]
        parts = {part for _, _, old, _ in own for statement in old for part in ast.walk(statement)}
        changes = (one for one in syntax.mutations([tree]) if syntax.name_of(one.root) == name)
        sources = syntax.sources([tree]).get(name, [None])
        is_plain = all(isinstance(one, ast.Dict) and not one.keys for one in sources)
        if is_plain and all(change.node in parts for change in changes):
            for _, suite, old, text in own:
                place = suite.index(old[0])
                suite[place : place + len(old)] = [parsed(text, old[-1])]


def _first_entries(node: ast.AST) -> Iterator[tuple[str, list[ast.stmt], list[ast.stmt], str]]:
    """Give the dict, the suite, the statements and the new text of each such place in ``node``."""
    for suite in (node.body, node.orelse) if isinstance(node, ast.For | ast.If) else ():
        for place, statement in enumerate(suite):
            match statement:
                case ast.If(
                    test=ast.Compare(
                        left=key,
                        ops=[ast.In() | ast.NotIn() as op],
                        comparators=[ast.Name(id=name)],
                    )
                ) if not syntax.has([key], ast.Call, ast.NamedExpr):
                    arms = statement.body, statement.orelse
                    present, absent = arms if isinstance(op, ast.In) else arms[::-1]
                    old = suite[place : place + (1 if present else 2)]
                    # The key is evaluated several times, so it must be the same each time.
                    is_steady = syntax.free_names(key).isdisjoint({name, *syntax.mutated(old)})
                    parts = absent, present or old[1:], bool(present)
                    if is_steady and (text := _entry(name, ast.unparse(key), *parts)):
                        yield name, suite, old, text


def _entry(
    name: str, key: str, absent: list[ast.stmt], present: list[ast.stmt], is_either: bool
) -> str | None:
    """Return one statement for a dict's first entry, and for what adds to it or is done instead."""
    item = ast.unparse(ast.parse(f"{name}[{key}]"))
    match present:
        case [ast.AugAssign(value=value)] if not is_either or ast.unparse(value).isdigit():
            term = ast.unparse(value)
            expected = f"{item} = {term if is_either else 0}", f"{item} += {term}"
            text = f"{item} = {name}.get({key}, 0) + ({term})"
        case [ast.Expr(value=ast.Call(args=[value]))]:
            term = ast.unparse(value)
            expected = f"{item} = [{term * is_either}]", f"{item}.append({term})"
            text = f"{name}.setdefault({key}, []).append({term})"
        case _:
            return None
    is_alike = tuple(map(ast.unparse, absent + present)) == expected
    is_apart = name not in syntax.free_names(value) and not syntax.assigned([value])
    return text if is_alike and is_apart else None
