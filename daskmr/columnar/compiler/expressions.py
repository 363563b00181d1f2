"""Translating expressions. Each operator or call becomes a call of one of ``operations``."""

from __future__ import annotations

import ast
import operator
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import call, concatenated
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.core import context

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
}
_OPPOSITES: dict[type, type] = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}


@contextmanager
def at(node: ast.stmt | ast.expr, scope: Scope) -> Iterator[None]:
    """Blame ``node`` for an operation that is outside the subset."""
    try:
        yield
    except Outside:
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
            return call(bool, self.value(node, scope))

    def value(self, node: ast.expr, scope: Scope) -> Node:
        """Translate an expression, or refuse its innermost part that is outside the subset."""
        with at(node, scope):
            return self._expression(node, scope)

    def _expression(self, node: ast.expr, scope: Scope) -> Node:
        value = partial(self.value, scope=scope)
        match node:
            case ast.Constant():
                return constant(node.value)
            case ast.Name():
                return scope.lookup(node)
            case ast.Attribute() if (owner := value(node.value)).op == "constant":
                return scope.attribute(owner.params[0], node)
            case ast.Tuple(elts=items):
                return ir.pack([value(item) for item in items])
            case ast.List(elts=items) | ast.Set(elts=items):
                members = [ir.literal(value(item), *ir.SCALARS) for item in items]
                return constant(members if isinstance(node, ast.List) else set(members))
            case ast.Subscript(slice=ast.Slice(lower=start, upper=stop, step=step)):
                bounds = (value(bound) if bound else ir.NONE for bound in (start, stop, step))
                part = slice(*(ir.literal(bound, int, type(None)) for bound in bounds))
                return call(operator.getitem, value(node.value), constant(part))
            case ast.Subscript():
                return call(operator.getitem, value(node.value), value(node.slice))
            case ast.UnaryOp(op=ast.Not()):
                return call(operator.not_, self.test(node.operand, scope))
            case ast.UnaryOp():
                return call(_OPERATORS.get(type(node.op)), value(node.operand))
            case ast.BinOp():
                return call(_OPERATORS.get(type(node.op)), value(node.left), value(node.right))
            case ast.Compare():
                operands = [value(operand) for operand in (node.left, *node.comparators)]
                tests = map(_comparison, map(type, node.ops), operands, operands[1:])
                return _chain(list(tests), is_and=True)
            case ast.BoolOp():
                operands = [ir.typed(value(operand)) for operand in node.values]
                return _chain(operands, isinstance(node.op, ast.And))
            case ast.IfExp():
                then, otherwise = ir.typed(value(node.body)), ir.typed(value(node.orelse))
                return ir.choice(self.test(node.test, scope), then, otherwise)
            case ast.JoinedStr():
                return concatenated([value(part) for part in node.values])
            case ast.FormattedValue(conversion=-1, format_spec=None):
                return value(node.value)
            case ast.FormattedValue(conversion=-1, format_spec=ast.expr() as spec):
                return call(format, value(node.value), value(spec))
            case ast.Call(func=ast.Attribute() as callee) if _has_methods(
                owner := value(callee.value)
            ):
                # A value of unknown type is taken for a string or a record. Each batch checks that.
                guess = dict if callee.attr == "get" else str
                method = getattr(guess if owner.kind is object else owner.kind, callee.attr, None)
                args, named = self.arguments(node, scope)
                return call(method, owner, *args, **named)
            case ast.Call():
                return self.apply(self.callee(node.func, scope), *self.arguments(node, scope))
        raise Outside

    def callee(self, node: ast.expr, scope: Scope) -> Any:
        """Return the object that ``node`` names, or ``None`` if that depends on the data."""
        if isinstance(node, ast.Attribute) and _has_methods(self.value(node.value, scope)):
            return None
        found = self.value(node, scope)
        return found.params[0] if found.op == "constant" else None

    def arguments(self, node: ast.Call, scope: Scope) -> tuple[list[Node], dict[str, Node]]:
        """Translate the positional and the named arguments of a call."""
        if any(keyword.arg is None for keyword in node.keywords):
            raise Outside
        named = {str(keyword.arg): self.value(keyword.value, scope) for keyword in node.keywords}
        return [self.value(arg, scope) for arg in node.args], named

    def apply(self, function: Any, args: list[Node], named: dict[str, Node]) -> Node:
        """Translate a call for its value. The body of a user's function is put in its place."""
        if not is_python(function) or function is context.count:
            return call(function, *args, **named)
        scope = Scope.of_call(self.library, function, args, named)
        if scope.is_generator:
            raise Outside
        return self.returned(scope)


def is_python(function: Any) -> bool:
    """Tell whether ``function`` is the user's. A refusal inside Python's own would mislead."""
    if type(function) is partial:
        return is_python(function.func)
    if type(function) not in (FunctionType, MethodType):
        return False
    return str(getattr(function, "__module__", "")).partition(".")[0] not in sys.stdlib_module_names


def _has_methods(node: Node) -> bool:
    """Tell whether the methods of ``node`` are the subset's own, and not the user's."""
    return node.op != "constant" or node.kind in (str, dict, re.Pattern)


def _comparison(op: type, left: Node, right: Node) -> Node:
    if op in _OPPOSITES:
        return call(operator.not_, _comparison(_OPPOSITES[op], left, right))
    if op is ast.In:
        return call(operator.contains, right, left)
    return call(_OPERATORS[op], left, right)


def _chain(operands: Sequence[Node], is_and: bool) -> Node:
    """Join ``operands`` with ``and`` or ``or``, which stop as soon as they know."""
    first = operands[0]
    if len(operands) == 1:
        return first
    test, rest = call(bool, first), _chain(operands[1:], is_and)
    if test.op == "constant":
        return rest if test.params[0] == is_and else first
    if first.kind is bool and rest.kind is bool:
        return Node("and" if is_and else "or", bool, (first, rest))
    return ir.choice(test, rest, first) if is_and else ir.choice(test, first, rest)


def unpacked(node: Node, count: int, star: int | None = None) -> tuple[ir.Block, list[Node]]:
    """Return the checks and the items for ``count`` targets. The one at ``star`` is starred."""
    if node.op == "tuple" and star is None and len(node.args) == count:
        return ir.checks(node.args), list(node.args)
    if star is not None and node.kind is not list:
        raise Outside
    length = call(len, ir.typed(node, list, tuple, str))
    indices: list[int | slice] = list(range(count))
    if star is None:
        fits = call(operator.eq, length, constant(count))
    else:
        fits = call(operator.ge, length, constant(count - 1))
        indices[star:] = slice(star, star + 1 - count or None), *range(star + 1 - count, 0)
    items = [call(operator.getitem, node, constant(index)) for index in indices]
    return [ir.Branch(fits, [], [ir.Raise()])], items


def indexed(function: Any, args: Sequence[Node], index: Node) -> tuple[Node, Node]:
    """Return the length of a ``range``, ``zip`` or ``enumerate``, and its item at ``index``."""
    if any(arg.kind is dict for arg in args):
        raise Outside
    if function is range and len(args) in (1, 2):
        start, stop = (ir.typed(bound, int) for bound in [constant(0), *args][-2:])
        item = call(operator.add, start, index) if args[1:] else index
        return call(operator.sub, stop, start), item
    if function is enumerate and len(args) in (1, 2):
        first = constant(ir.literal(args[1], int)) if args[1:] else None
        number = call(operator.add, index, first) if first else index
        return call(len, args[0]), ir.pack([number, call(operator.getitem, args[0], index)])
    if function is zip and len(args) > 1:
        shortest = call(min, *(call(len, arg) for arg in args))
        return shortest, ir.pack([call(operator.getitem, arg, index) for arg in args])
    raise Outside
