"""Translating expressions."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler import operations as ops
from daskmr.columnar.compiler.ir import Node, constant
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.core import context

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}


@contextmanager
def at(node: ast.stmt | ast.expr, scope: Scope) -> Iterator[None]:
    """Blame ``node`` for an operation that is outside the subset."""
    try:
        yield
    except ops.Outside:
        raise scope.refuse(node) from None


class Expressions(ABC):
    """The half of the translator that deals with values."""

    def __init__(self, library: Library) -> None:
        self.library = library

    @abstractmethod
    def returned(self, scope: Scope) -> Node:
        """Translate the body of a function that is called for its value."""

    def test(self, node: ast.expr, scope: Scope) -> Node:
        """Translate an expression of which only the truth matters."""
        with at(node, scope):
            if isinstance(node, ast.BoolOp):
                tests = [self.test(value, scope) for value in node.values]
                return _chain(tests or [constant(True)], isinstance(node.op, ast.And))
            return ops.truth(self.value(node, scope))

    def value(self, node: ast.expr, scope: Scope) -> Node:
        with at(node, scope):
            return self.expression(node, scope)

    def expression(self, node: ast.expr, scope: Scope) -> Node:
        value = partial(self.value, scope=scope)
        match node:
            case ast.Constant():
                return constant(node.value)
            case ast.Name():
                return scope.lookup(node)
            case ast.Attribute() if (owner := value(node.value)).op == "constant":
                return scope.attribute(owner.params[0], node)
            case ast.Tuple(elts=items):
                return ops.pack([value(item) for item in items])
            case ast.List(elts=items) | ast.Set(elts=items):
                members = [ops.literal(value(item), *ops.SCALARS) for item in items]
                return constant(members if isinstance(node, ast.List) else set(members))
            case ast.Subscript(slice=ast.Slice(lower=start, upper=stop, step=None)):
                bounds = (value(bound or none_at(node)) for bound in (start, stop))
                return ops.sliced(value(node.value), *bounds)
            case ast.Subscript():
                return ops.item(value(node.value), value(node.slice))
            case ast.UnaryOp(op=ast.Not()):
                return ops.negation(self.test(node.operand, scope))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                name = "negative" if isinstance(node.op, ast.USub) else "positive"
                return ops.unary(name, value(node.operand))
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                return ops.arithmetic(_SYMBOLS[type(node.op)], value(node.left), value(node.right))
            case ast.Compare():
                operands = [value(operand) for operand in (node.left, *node.comparators)]
                symbols = [_SYMBOLS[type(operator)] for operator in node.ops]
                return _chain(list(map(ops.comparison, symbols, operands, operands[1:])), True)
            case ast.BoolOp():
                operands = [ops.typed(value(operand)) for operand in node.values]
                return _chain(operands, isinstance(node.op, ast.And))
            case ast.IfExp():
                then, otherwise = ops.typed(value(node.body)), ops.typed(value(node.orelse))
                return ir.choice(self.test(node.test, scope), then, otherwise)
            case ast.JoinedStr():
                return ops.text([value(part) for part in node.values])
            case ast.FormattedValue(conversion=-1, format_spec=None):
                return value(node.value)
            case ast.FormattedValue(conversion=-1, format_spec=ast.expr() as spec):
                return ops.pointwise(format, str, [value(node.value), value(spec)])
            case ast.Call(func=ast.Attribute() as callee) if _has_methods(
                owner := value(callee.value)
            ):
                return ops.method(owner, callee.attr, *self.arguments(node, scope))
            case ast.Call():
                return self.apply(self.callee(node.func, scope), *self.arguments(node, scope))
        raise ops.Outside

    def callee(self, node: ast.expr, scope: Scope) -> Any:
        """Return the object that ``node`` names, or ``None`` if that depends on the data."""
        if isinstance(node, ast.Attribute) and _has_methods(self.value(node.value, scope)):
            return None
        found = self.value(node, scope)
        return found.params[0] if found.op == "constant" else None

    def arguments(self, call: ast.Call, scope: Scope) -> tuple[list[Node], dict[str, Node]]:
        if any(keyword.arg is None for keyword in call.keywords):
            raise ops.Outside
        named = {str(keyword.arg): self.value(keyword.value, scope) for keyword in call.keywords}
        return [self.value(arg, scope) for arg in call.args], named

    def apply(self, function: Any, args: list[Node], named: dict[str, Node]) -> Node:
        if not is_python(function) or function is context.count:
            if named:
                raise ops.Outside
            return ops.builtin(function, args)
        scope = Scope.of_call(self.library, function, args, named)
        if scope.is_generator:
            raise ops.Outside
        return self.returned(scope)


def none_at(place: ast.stmt | ast.expr) -> ast.expr:
    """Return the ``None`` that is implied at ``place``."""
    return ast.copy_location(ast.Constant(None), place)


def is_python(function: Any) -> bool:
    """Tell whether ``function`` is to be translated. A refusal inside Python's would mislead."""
    if type(function) is partial:
        return is_python(function.func)
    return type(function) in (FunctionType, MethodType) and not ops.is_library(function)


def _has_methods(node: Node) -> bool:
    """Tell whether the methods of ``node`` are the subset's own, and not the user's."""
    return node.op != "constant" or node.kind in ops.WITH_METHODS


def _chain(operands: Sequence[Node], is_and: bool) -> Node:
    """Join ``operands`` with ``and`` or ``or``, which stop as soon as they know."""
    first = operands[0]
    if len(operands) == 1:
        return first
    test, rest = ops.truth(first), _chain(operands[1:], is_and)
    if test.op == "constant":
        return rest if test.params[0] == is_and else first
    if first.kind is bool and rest.kind is bool:
        return Node("and" if is_and else "or", bool, params=(first, rest))
    return ir.choice(test, rest, first) if is_and else ir.choice(test, first, rest)
