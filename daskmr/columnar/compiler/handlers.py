"""Making sure that no ``except`` clause of a compiled mapper changes what the mapper reads.

A handler is not compiled: a batch that would reach it goes through the real function. But compiled
code reads a captured variable only once, so a handler may do only what is known to change none.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Definition

#: Functions that change none of their arguments.
_FUNCTIONS = frozenset(
    {"print", "count", "emit", "str", "repr", "int", "float", "len", "type", "format", "round"}
    | {"ValueError", "RuntimeError", "TypeError", "KeyError", "Exception"}
)
#: The methods for counters and logging, and those that only strings have.
_METHODS = frozenset(
    {"increment_counter", "set_status", "debug", "info", "warning", "warn", "error", "exception"}
    | {"get", "emit", *dir(str)}
)


def _root(node: ast.expr) -> str:
    """Return the object that an attribute or an item belongs to, as it is written."""
    return ast.unparse(node.value if isinstance(node, ast.Attribute | ast.Subscript) else node)


def _change(node: ast.AST, outer: set[str]) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=name)) if name not in _FUNCTIONS:
            return f"may change what it reads, by calling {name}()"
        case ast.Call(func=ast.Attribute(attr=name) as method) if name not in _METHODS:
            return None if _root(method) == "sys.stderr" else f"changes {_root(method)!r}"
        case ast.Call(func=called) if not isinstance(called, ast.Name | ast.Attribute):
            return f"may change what it reads, by calling {ast.unparse(called)}"
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            return f"changes {_root(node)!r}"
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if name in outer:
            return f"changes {name!r}"
        case ast.AugAssign(target=target):
            return f"changes {_root(target)!r}"
    return None


def refuse_changes(definitions: Iterable[Definition]) -> None:
    """Raise a ``Refusal`` if a handler in one of these functions could change a variable."""
    for definition in definitions:
        nodes = list(ast.walk(definition))
        declarations = (node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal))
        outer = {name for declaration in declarations for name in declaration.names}
        for handler in (node for node in nodes if isinstance(node, ast.ExceptHandler)):
            for node in ast.walk(handler):
                if change := _change(node, outer):
                    raise Refusal(f"{getattr(definition, 'name', 'lambda')}() {change}")
