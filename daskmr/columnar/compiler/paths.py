"""What the syntax shows about the inner dicts and lists of a record, such as ``event["user"]``.

A *path* is the constant keys that lead from a variable to one of those.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daskmr.columnar.compiler import idioms, standard, syntax

Path = tuple[str, ...]


class Mention(NamedTuple):
    """An expression that follows a path from a variable, as far as its keys are constants."""

    node: ast.expr
    path: Path
    parent: ast.AST | None


def split(node: ast.expr) -> tuple[str, Path]:
    """Return the variable and the path of the like of ``a["b"]["c"]``, or else no path."""
    match node:
        case ast.Subscript(value=owner, slice=ast.Constant(value=str(key))):
            name, path = split(owner)
            return name, (*path, key) if name else ()
    return node.id if isinstance(node, ast.Name) else "", ()


def followed(node: ast.expr) -> Path:
    """Return the path of the like of ``a["b"].get("c", [])``, or else none."""
    keys: list[str] = []
    while True:
        match node:
            case ast.Subscript(value=node, slice=ast.Constant(value=str(key))) | ast.Call(
                ast.Attribute(value=node, attr="get"),
                [ast.Constant(value=str(key))]
                | [ast.Constant(value=str(key)), ast.List([]) | ast.Tuple([]) | ast.Dict([])],
            ):
                keys.insert(0, key)
            case _:
                return tuple(keys) if isinstance(node, ast.Name) else ()


def leading_to(name: str, path: Path, nodes: Sequence[ast.AST]) -> Iterator[Mention]:
    """Give each mention in ``nodes`` of the object at ``path``, or of one that holds it."""
    parts = [part for node in nodes for part in ast.walk(node)]
    parents = {child: part for part in parts for child in ast.iter_child_nodes(part)}
    node: ast.expr
    for node in (one for one in syntax.names(nodes) if one.id == name):
        keys: list[str] = []
        while True:
            match parent := parents.get(node), parents.get(parent or node):
                case (ast.Subscript(slice=ast.Constant(value=str(key))) as outer, _) | (
                    ast.Attribute(attr="get" | "pop"),
                    ast.Call(args=[ast.Constant(value=str(key)), *_]) as outer,
                ):
                    node = outer
                    keys.append(key)
                case _:
                    break
        if tuple(keys) == path[: len(keys)]:
            yield Mention(node, tuple(keys), parents.get(node))


def write_out_aliases(tree: ast.FunctionDef | ast.Lambda) -> None:
    """After ``user = event["user"]``, write ``event["user"]`` for a ``user`` that is changed."""
    if not (changed := syntax.mutated([tree])):
        return
    sources, holders = syntax.sources([tree]), [tree, *syntax.own_nodes(_body(tree))]
    for suite in [suite for one in holders for suite in (_body(one), _body(one, "orelse"))]:
        for place, statement in enumerate(suite):
            match statement:
                case ast.Assign(targets=[ast.Name(id=alias)], value=inner) if alias in changed:
                    name, path = split(inner)
                    rest = suite[place + 1 :]
                    uses = [one for one in syntax.names(rest) if one.id == alias]
                    count = [one.id for one in syntax.names([tree])].count(alias)
                    mentions = leading_to(name, path, [tree])
                    later = (one for one in mentions if one.node.lineno >= statement.lineno)
                    if (
                        path
                        and name in sources
                        and len(sources[name]) == len(sources[alias]) == 1
                        and len(uses) == count - 1
                        and alias not in syntax.assigned(rest)
                        and _is_record(name, sources[name][0], tree)
                        and not any(_may_replace(one, path) for one in later)
                    ):
                        suite[place] = ast.copy_location(ast.Expr(inner), statement)
                        suite[place + 1 :] = [_with(inner, uses, one) for one in rest]


def _body(node: ast.AST, field: str = "body") -> list[ast.stmt]:
    suite = getattr(node, field, [])
    return suite if isinstance(suite, list) else []


def _with(inner: ast.expr, uses: Sequence[ast.AST], statement: ast.stmt) -> ast.stmt:
    def written(part: ast.AST) -> ast.AST | None:
        if part not in uses:
            return None
        for one in ast.walk(new := copy.deepcopy(inner)):
            ast.copy_location(one, part)
        return new

    return idioms.replaced(statement, written)


def _is_record(name: str, source: ast.expr | None, tree: ast.FunctionDef | ast.Lambda) -> bool:
    """Tell whether a variable is a parameter, or is parsed, so that no other name can change it."""
    if isinstance(source, ast.Call):
        return syntax.name_of(source.func) == "loads"
    return name in (one.arg for one in tree.args.args)


def _may_replace(mention: Mention, path: Path) -> bool:
    """Tell whether another object may be at ``path`` after a mention that leads there."""
    node, parent = mention.node, mention.parent
    if isinstance(node, ast.Call):
        if syntax.name_of(node.func) == "pop":
            return True
    elif not isinstance(getattr(node, "ctx", None), ast.Load):
        return True
    is_changed = isinstance(parent, ast.Attribute) and parent.attr in standard.MUTATORS
    # An assignment gives a holder another name, whose changes may be written out next.
    return mention.path != path and (is_changed or isinstance(parent, ast.Subscript | ast.Assign))
