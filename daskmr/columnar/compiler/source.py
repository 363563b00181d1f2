"""Proving what a function is: the syntax tree of the user's, and the name of a standard one.

A file may have changed since it was loaded, so a tree is used only if it compiles to the function's
own bytecode. A program may also assign to ``json.loads``, or patch what that calls, so a standard
function is recognised by what it is, and not by where it was found.
"""

from __future__ import annotations

import ast
import builtins
import datetime
import inspect
import json
import linecache
import os
import pickle
import re
import sys
import types
import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from daskmr.columnar.compiler.ir import Refusal, refusing_on_error
from daskmr.serialize.state.variables import Variables

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_UNREADABLE = SyntaxError, ValueError, RecursionError
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
#: The built-ins that the subset has, or that its operations are made of.
_BUILTINS = (
    *("abs", "bool", "enumerate", "float", "format", "int", "isinstance", "len", "list", "map"),
    *("max", "min", "pow", "range", "round", "str", "sum", "zip"),
)
#: The functions written in Python that the subset has, with the functions that they depend on.
#: Some of those are private. If a release of Python drops one, tests of the subset fail.
_PARTS = {
    json: ("loads", "_default_decoder.decode", "_default_decoder.raw_decode"),
    re: (
        "findall",
        "finditer",
        "sub",
        "split",
        "match",
        "search",
        "fullmatch",
        "compile",
        "_compile",
    ),
}
#: The classes written in C whose methods and attributes have standard names.
_CLASSES = (
    *(str, dict, re.Pattern, re.Match),
    *(datetime.datetime, datetime.date, datetime.timedelta, datetime.timezone),
)
_STRING_IO = sys.modules["_io"].StringIO
_MEMBERS = (types.MethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType)
_JSON_HOOKS = attrgetter("object_hook", "object_pairs_hook", "parse_float", "parse_int")
#: The flag of a class that was made by a ``class`` statement, or at run time in some other way.
_HEAP_TYPE = 1 << 9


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

    def include(self, step: object) -> None:
        """Add the trees of all the user's functions that ``step`` names."""
        for function in Variables([step], only_named=True, shallow=True).functions:
            with suppress(Refusal), refusing_on_error():
                self.definition(function)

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
    wanted = _fingerprint(code)
    for statement, twin in _compiled_at(source, code.co_firstlineno):
        if _fingerprint(twin) == wanted:
            # Several lambdas can share a line: the innermost one around the code is its own.
            nodes = (node for node in ast.walk(statement) if isinstance(node, Definition))
            if owners := [node for node in nodes if _holds(node, twin)]:
                return max(owners, key=lambda node: (node.lineno, node.col_offset))
    place = f"{code.co_filename}:{code.co_firstlineno}"
    raise Refusal(f"{place}: the source no longer matches the code that is loaded")


def _holds(node: Definition, code: CodeType) -> bool:
    """Tell whether ``code`` was compiled from ``node``, or from a lambda inside it."""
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


def _compiled_at(source: str, line: int) -> Iterator[tuple[ast.stmt, CodeType]]:
    """Yield each code that may begin at a line of a file, with its statement. Nothing is run."""
    tree = _parse(source)
    for statement in tree.body:
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        if first <= line <= (statement.end_lineno or line):
            # A notebook compiles each statement alone, and an import beside it changes the code.
            for unit in (tree, statement):
                yield from ((statement, one) for one in _codes(unit) if one.co_firstlineno == line)


@lru_cache(maxsize=8)
def _parse(source: str) -> ast.Module:
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return ast.Module([], [])


@lru_cache(maxsize=32)
def _codes(unit: ast.Module | ast.stmt) -> list[CodeType]:
    """Return the code of all the functions and classes in a file, or in one statement alone."""
    module = unit if isinstance(unit, ast.Module) else ast.Module([unit], [])
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return list(_nested(compile(module, "", "exec", flags, dont_inherit=True)))
    return []


def _nested(code: CodeType) -> Iterator[CodeType]:
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield value
            yield from _nested(value)


def standard_name(function: Any) -> str | None:
    """Return a name such as ``"sum"``, ``"str.lower"`` or ``"math.floor"`` for an original."""
    if type(function) is types.BuiltinFunctionType and type(function.__self__) is ModuleType:
        module = function.__self__.__name__.lstrip("_")  # `operator` is written in `_operator`.
        return f"{module}.{function.__name__}".removeprefix("builtins.")
    if type(function) is types.BuiltinFunctionType:  # A class method, or a static one.
        owner = str if function is str.maketrans else function.__self__
        return function.__qualname__ if any(owner is one for one in _CLASSES) else None
    if function is _STRING_IO:
        return "io.StringIO"
    if type(function) in _MEMBERS:
        return function.__qualname__ if function.__objclass__ in _CLASSES else None
    if type(function) is type and not function.__flags__ & _HEAP_TYPE:
        return function.__name__ if function.__module__ in ("builtins", "datetime") else None
    if function is json.dumps:
        return "json.dumps" if _is_usual_dumps() else None
    for package in _PARTS:
        if _is_defined_in(package, function) and _is_unpatched(package):
            return f"{package.__name__}.{function.__code__.co_qualname}"
    return None


def replaced_builtin() -> str | None:
    """Return the name of a built-in of the subset that has been replaced for the whole process."""
    return next((name for name in _BUILTINS if standard_name(vars(builtins)[name]) != name), None)


def _is_unpatched(module: ModuleType) -> bool:
    """Tell whether the functions that the subset has of ``json`` or ``re`` work as usual."""
    try:
        parts = attrgetter(*_PARTS[module])(module)
        if module is json:
            scanner = attrgetter("_default_decoder.scan_once")(json)
            if _JSON_HOOKS(scanner) != (None, None, float, int):
                return False
    except AttributeError:
        return False
    return all(_is_defined_in(module, getattr(part, "__func__", part)) for part in parts)


def _is_usual_dumps() -> bool:
    """Tell whether ``json.dumps`` is Python's own, with its own defaults and encoder."""
    code, encoder = getattr(json.dumps, "__code__", None), vars(json).get("_default_encoder")
    if code is None or code.co_filename != json.__file__ or type(encoder) is not json.JSONEncoder:
        return False
    are_set = {name for name, value in (json.dumps.__kwdefaults__ or {}).items() if value}
    methods = attrgetter("encode", "default")(json.JSONEncoder)
    return (
        are_set == {"ensure_ascii", "check_circular", "allow_nan"}
        and vars(encoder) == vars(json.JSONEncoder())
        and all(_is_defined_in(json, method) for method in methods)
    )


def _is_defined_in(package: ModuleType, function: Any) -> bool:
    """Tell whether ``function`` has code from ``package``, and no option on by default."""
    if type(function) is not FunctionType:
        return False
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    # ``JSONDecoder.decode`` keeps a method of a pattern among its defaults.
    is_set = (bool(one) and type(getattr(one, "__self__", 0)) is not re.Pattern for one in defaults)
    folder = os.path.dirname(function.__code__.co_filename)
    return folder == os.path.dirname(package.__file__ or "") and not any(is_set)
