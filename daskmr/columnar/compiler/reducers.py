"""Recognising a combiner or a reducer that is only ``sum``, ``len``, ``min`` or ``max``."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from daskmr.columnar.compiler.ir import Node, Refusal, constant, refusing_on_error
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library

_KEY, _VALUES = Node("key", object), Node("values", object)


class SimpleReducer(NamedTuple):
    """A function that yields one pair, which depends on the values only through ``builtin``."""

    builtin: str
    #: Whether that pair is the key and the result, as a combiner's must be.
    is_plain: bool


def recognise(fn: Any, library: Library) -> SimpleReducer | None:
    """Say what ``fn(key, values)`` reduces by, if that is all that it does and it cannot fail."""
    try:
        with refusing_on_error():
            return _Reader(library).reduction(Scope.of_call(library, fn, [_KEY, _VALUES], {}))
    except Refusal:
        return None


class _Reader:
    """Follows a short function, in which a node named for a built-in stands for its result."""

    def __init__(self, library: Library) -> None:
        self._library = library
        #: The built-in of each pass over the values. There must be one: they may be an iterator.
        self._passes: list[str] = []

    def reduction(self, scope: Scope) -> SimpleReducer | None:
        scope, last = self._opening(scope)
        match last:
            case (
                ast.Expr(value=ast.Yield(value=ast.Tuple(elts=[key, value])))
                | ast.Return(value=ast.List(elts=[ast.Tuple(elts=[key, value])]))
            ):
                pair = self._value(key, scope), self._value(value, scope)
            case _:
                return None
        if len(self._passes) != 1 or _VALUES in pair:
            return None
        (builtin,) = self._passes
        return SimpleReducer(builtin, pair[0] is _KEY and pair[1].op == builtin)

    def _opening(self, scope: Scope) -> tuple[Scope, ast.stmt | None]:
        """Return the scope after all statements but the last, and that one."""
        for statement in scope.body[:-1]:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    scope = scope.binding({name: self._value(value, scope)})
                case ast.For(
                    target=ast.Name(id=item),
                    iter=values,
                    body=[ast.AugAssign(target=ast.Name(id=name) as total, op=ast.Add()) as step],
                    orelse=[],
                ) if item != name and _is(scope.lookup(total), 0):
                    result = self._summed(step.value, item, values, scope)
                    scope = scope.forgetting([item]).binding({name: result})
                case _:
                    raise scope.refuse(statement)
        return scope, scope.body[-1] if scope.body else None

    def _pass(self, builtin: str, over: Node, node: ast.expr, scope: Scope) -> Node:
        if over is not _VALUES:
            raise scope.refuse(node)
        self._passes.append(builtin)
        return Node(builtin, object)

    def _summed(self, term: ast.expr, item: str, values: ast.expr, scope: Scope) -> Node:
        if isinstance(term, ast.Name) and term.id == item:
            builtin = "sum"
        elif isinstance(term, ast.Constant) and type(term.value) is int and term.value == 1:
            builtin = "len"
        else:
            raise scope.refuse(term)
        return self._pass(builtin, self._value(values, scope), values, scope)

    def _value(self, node: ast.expr, scope: Scope) -> Node:
        match node:
            case ast.Constant():
                return constant(node.value)
            case ast.Name():
                if _VALUES not in (found := scope.lookup(node)).args:  # A `*args` may have them.
                    return found
            case ast.Tuple():
                items = tuple(self._value(item, scope) for item in node.elts)
                if _VALUES not in items:
                    return Node("tuple", tuple, items)
            case ast.Call(func=ast.Name() as name, args=[argument], keywords=[]):
                return self._call(scope.lookup(name), argument, scope)
            case ast.Attribute() if (owner := self._value(node.value, scope)).op == "constant":
                return scope.attribute(owner.params[0], node)
            case ast.Call(keywords=[]) if (callee := self._value(node.func, scope)).params:
                args = [self._value(argument, scope) for argument in node.args]
                called = Scope.of_call(self._library, callee.params[0], args, {})
                inner, last = self._opening(called)
                if isinstance(last, ast.Return) and last.value and not inner.is_generator:
                    return self._value(last.value, inner)
        raise scope.refuse(node)

    def _call(self, callee: Node, argument: ast.expr, scope: Scope) -> Node:
        function = callee.params[0] if callee.op == "constant" else None
        match argument:
            case ast.GeneratorExp(
                elt=term,
                generators=[ast.comprehension(target=ast.Name(id=item), ifs=[]) as clause],
            ) if function is sum and not clause.is_async:
                return self._summed(term, item, clause.iter, scope)
            case ast.Call(func=ast.Name() as inner, args=[values], keywords=[]) if (
                function is len and scope.lookup(inner).params[:1] == (list,)
            ):
                return self._pass("len", self._value(values, scope), values, scope)
        for builtin in (sum, min, max, len):
            if function is builtin:
                return self._pass(builtin.__name__, self._value(argument, scope), argument, scope)
        raise scope.refuse(argument)


def _is(node: Node, number: int) -> bool:
    return node.op == "constant" and node.kind is int and node.params[0] == number
