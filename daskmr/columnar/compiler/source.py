"""Finding the syntax tree of a function, and proving that it is the code that is loaded."""

from __future__ import annotations

import ast
import inspect
import linecache
import pickle
import sys
import warnings
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

from daskmr.columnar.compiler.ir import Refusal

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class Library:
    """The trees of the functions met so far. It goes to the workers, which may lack the files."""

    def __init__(self) -> None:
        # A tree is pickled at once, so that one too deep for that stops the compiler, not the job.
        self._trees: dict[Hashable, bytes] = {}

    def definition(self, function: FunctionType) -> Definition:
        """Return the tree that compiles to the code of ``function``."""
        code = function.__code__
        mark = code.co_firstlineno, _fingerprint(code)
        if mark not in self._trees:
            self._trees[mark] = pickle.dumps(_DebugResolver().visit(_find(function)))
        tree: Definition = pickle.loads(self._trees[mark])
        return tree

    def definitions(self) -> list[Definition]:
        """Return the trees of all the functions met so far."""
        return list(map(pickle.loads, self._trees.values()))


class _DebugResolver(ast.NodeTransformer):
    """Does to a tree what ``-O``, or its absence, did to the code. A worker's flag may differ."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        if sys.flags.optimize:
            return ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == "__debug__":
            return ast.copy_location(ast.Constant(not sys.flags.optimize), node)
        return node


def _fingerprint(value: object) -> Hashable:
    """Return what decides how code behaves. ``==`` on code would also compare its flags."""
    if isinstance(value, CodeType):
        return (
            (value.co_name, value.co_code, value.co_exceptiontable),
            (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars),
            (value.co_argcount, value.co_kwonlyargcount, value.co_flags & _CALLING_FLAGS),
            tuple(map(_fingerprint, value.co_consts)),
        )
    return frozenset(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _find(function: FunctionType) -> Definition:
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not source:
        raise Refusal(f"the source of {code.co_name} is not available")
    nodes, codes = _parse(source)
    wanted = _fingerprint(code)
    for twin in codes:
        if twin.co_firstlineno == code.co_firstlineno and _fingerprint(twin) == wanted:
            # Several lambdas can share a line: the innermost one around the code is its own.
            owners = [node for node in nodes if _holds(node, twin)]
            if owners:
                return max(owners, key=lambda node: (node.lineno, node.col_offset))
    place = f"{code.co_filename}:{code.co_firstlineno}"
    raise Refusal("the source no longer matches the code that is loaded", place)


def _holds(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = (node.decorator_list[0] if node.decorator_list else node).lineno
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    ]
    outer = node.lineno, node.col_offset
    return (
        (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
        and any(start <= low for low, _ in spans)
        and all(outer <= low and high <= end for low, high in spans)
    )


@lru_cache(maxsize=8)
def _parse(source: str) -> tuple[list[Definition], list[CodeType]]:
    """Return the functions of a file as trees and as code. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            # A notebook compiles each statement alone, and an import beside it changes the code.
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            modules = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError, RecursionError):
        return [], []
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return nodes, [code for module in modules for code in _nested(module)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield value
            yield from _nested(value)
