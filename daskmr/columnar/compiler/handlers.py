"""Making sure that ``except`` clauses, which only Python runs, change nothing that is compiled."""

from __future__ import annotations

import ast

from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Library

#: Functions that change none of their arguments.
_HARMLESS_FUNCTIONS = frozenset(
    {"print", "count", "emit", "str", "repr", "int", "float", "len", "type", "format", "round"}
    | {"ValueError", "RuntimeError", "TypeError", "KeyError", "Exception"}
)
#: The methods for counters and logging, and those that only strings have.
_HARMLESS_METHODS = frozenset(
    {"increment_counter", "set_status", "debug", "info", "warning", "warn", "error", "exception"}
    | {"getLogger", "get", "emit", *dir(str)}
)


def refuse_changes(library: Library) -> None:
    """Raise a ``Refusal`` if an ``except`` clause could change what a compiled mapper reads.

    Such a clause is not compiled: a record that would reach it goes through the real function. But
    compiled code reads a captured variable only once, and would miss the change.
    """
    for definition in library.definitions():
        handlers = (node for node in ast.walk(definition) if isinstance(node, ast.ExceptHandler))
        for node in (node for handler in handlers for node in ast.walk(handler)):
            if change := _change(node):
                raise Refusal(f"{getattr(definition, 'name', 'lambda')}() {change}")


def _root(node: ast.expr) -> str:
    """Return the object that an attribute or an item belongs to, as it is written."""
    return ast.unparse(node.value if isinstance(node, ast.Attribute | ast.Subscript) else node)


def _change(node: ast.AST) -> str | None:
    """Say what ``node`` could change, apart from local variables."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name not in _HARMLESS_FUNCTIONS:
            return f"may change what it reads, by calling {name}()"
        case ast.Call(func=ast.Attribute(attr=name) as method) if name not in _HARMLESS_METHODS:
            return None if _root(method) == "sys.stderr" else f"changes {_root(method)!r}"
        case ast.Call(func=called) if not isinstance(called, ast.Name | ast.Attribute):
            return f"may change what it reads, by calling {ast.unparse(called)}"
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            return f"changes {_root(node)!r}"
        case ast.AugAssign(target=target):
            return f"changes {_root(target)!r}"
    return None
