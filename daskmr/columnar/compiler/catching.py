"""Translating ``try`` statements.

A record that would raise goes to the real function, handlers and all, so only the body need be
translated. But most records may reach a handler for text that is no number, or for a missing entry
of a dict. So those failures are tested for in advance, and their handlers are translated too.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from daskmr.columnar.compiler import idioms, ir, syntax, variables
from daskmr.columnar.compiler.bins import Bins
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.operations.numbers import number_or_none
from daskmr.columnar.compiler.scope import Scope

#: The errors that an operation may raise, each with its test, and what makes its result otherwise.
_Foreseen = tuple[list[tuple[type, Node]], Callable[[], Node]]


class Catching(Bins):
    """The part of the translator that deals with ``try``."""

    #: How many conditional suites surround this point.
    conditions = 0

    def conditional(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Translate a suite that only some rows reach."""
        self.conditions += 1
        try:
            self.suite(body, scope)
        finally:
            self.conditions -= 1

    def attempt(self, statement: ast.Try, scope: Scope) -> None:
        """Translate a ``try`` that has no ``finally``."""
        body, otherwise, loops = statement.body, statement.orelse, self.proof.loops
        self.try_depth += 1
        try:
            self.first_of(
                scope,
                partial(self._foreseeing, body, statement, True, scope),
                partial(self._foreseeing, body, statement, False, scope),
                partial(self.suite, [*body, *otherwise], scope),
            )
        finally:
            self.try_depth -= 1
        if self.proof.loops > loops and syntax.has(body, ast.For, ast.comprehension):
            raise Outside  # The turns past one that fails are run too, and might take for ever.

    def _foreseeing(
        self, body: list[ast.stmt], whole: ast.Try, lookups: bool, scope: Scope
    ) -> None:
        """Translate the rest of a ``try``'s body, with the handlers of the failures it can test.

        Those are of ``int(x)`` and ``float(x)``, and of ``x[key]`` too if ``lookups`` are wanted.
        """
        sites = (
            (place, site, passed)
            for place, statement in enumerate(body)
            for site, passed in idioms.first_steps(statement)
            if not syntax.assigned([site])  # What Python has passed might read that variable.
            if (_number_type(site, scope) and _handler_of(ValueError, whole, scope))
            or (lookups and _is_lookup(site, scope) and _handler_of(KeyError, whole, scope))
        )
        if not (found := next(sites, None)):
            return self.suite([*body, *whole.orelse], scope)
        place, site, passed = found
        name = f"_tried_{self.visits}_"
        with_name = idioms.replaced(
            body[place], lambda part: ast.Name(name, ast.Load()) if part is site else None
        )

        def unless(failures: Sequence[tuple[type, Node]], result: Callable[[], Node]) -> None:
            if not failures:
                scope.variables[name] = result()
                self._foreseeing([with_name, *body[place + 1 :]], whole, lookups, scope)
                del scope.variables[name]
                return
            (error, test), others = failures[0], partial(unless, failures[1:], result)
            if handler := _handler_of(error, whole, scope):
                self.fork(test, scope, partial(self._handle, handler, passed, scope), others)
            else:
                others()

        def translate() -> None:
            unless(*(self._number if isinstance(site, ast.Call) else self._entry)(site, scope))

        self.suite(body[:place], scope)
        return self.unless_stopped(scope, translate)

    def _number(self, site: Any, scope: Scope) -> _Foreseen:
        """Foresee how ``int(x)`` or ``float(x)`` ends."""
        if not (kind := _number_type(site, scope)):
            raise Outside
        number = number_or_none(kind, self.value(site.args[0], scope))
        number.place = scope.place(site)
        result = ir.guard(number, ir.NUMBERS.__contains__, "no number")
        result.kind = kind
        return [(ValueError, call(operator.is_, number, ir.NONE))], lambda: result

    def _entry(self, site: Any, scope: Scope) -> _Foreseen:
        """Foresee how ``x[key]`` ends, if ``x`` is a plain dict or ``None``."""
        if not _is_lookup(site, scope):
            raise Outside
        owner, key = self.value(site.value, scope), self.value(site.slice, scope)
        if owner.kind not in (dict, object):
            raise Outside

        def lacks() -> Node:
            plain = ir.guard(owner, lambda kind: kind is dict, "a subclass of dict")
            return call(operator.not_, call(operator.contains, plain, key))

        def result() -> Node:
            entry = call(operator.getitem, owner, key)
            entry.place = scope.place(site)
            self.check(entry)
            return entry

        self.check(owner, key)
        is_dict = ir.TRUE if owner.kind is dict else call(isinstance, owner, constant(dict))
        is_none = ir.FALSE if owner.kind is dict else call(operator.is_, owner, ir.NONE)
        is_missing = self.fork(is_dict, scope, lacks, lambda: ir.FALSE)
        return [(TypeError, is_none), (KeyError, is_missing)], result

    def _handle(self, handler: ast.ExceptHandler, passed: Sequence[ast.expr], scope: Scope) -> None:
        """Translate a handler, whose own failures its ``try`` does not catch.

        Python comes to it only if it has found the names and methods that it ``passed`` on the way.
        """
        for part in passed:
            if isinstance(part, ast.Name) and variables.may_be_unset(found := scope.lookup(part)):
                self.check(found)
            elif isinstance(part, ast.Attribute) and not scope.resolve(part):
                self._require_method(part, scope)
        self.try_depth -= 1
        try:
            self.conditional(handler.body, scope)
        finally:
            self.try_depth += 1

    def _require_method(self, method: ast.Attribute, scope: Scope) -> None:
        """Refuse the rows in which a variable lacks this method."""
        if not hasattr(scope.owned.get(syntax.name_of(method.value), object), method.attr):
            has_it = lambda kind: hasattr(kind, method.attr)  # noqa: E731
            self.check(ir.guard(self.value(method.value, scope), has_it, "a missing method"))


def _number_type(site: ast.AST, scope: Scope) -> type | None:
    """Return ``int`` or ``float``, if ``site`` calls it with one argument."""
    match site:
        case ast.Call(func=ast.Name(), args=[_], keywords=[]) if callee := scope.resolve(site.func):
            return next((kind for kind in (int, float) if callee.params[0] is kind), None)
    return None


def _is_lookup(site: ast.AST, scope: Scope) -> bool:
    """Tell whether ``site`` reads a named field, or an entry of a constant dict.

    A dict that the function makes or changes is left out, since it may stand for a ``defaultdict``.
    """
    if not isinstance(site, ast.Subscript) or isinstance(site.slice, ast.Slice):
        return False
    own = {*scope.changed, *scope.owned, *scope.defaulting}
    if any(name.id in own for name in syntax.names([site.value])):
        return False
    table, key = scope.resolve(site.value), site.slice
    return table.kind is dict if table else isinstance(key, ast.Constant) and type(key.value) is str


def _handler_of(error: type, whole: ast.Try, scope: Scope) -> ast.ExceptHandler | None:
    """Return the clause that catches ``error``, or raise ``Outside`` if it needs the real one."""
    for handler in whole.handlers:
        written = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        found = [scope.resolve(one) if one else constant(Exception) for one in written]
        if not all(one and one.kind is type for one in found):
            raise Outside
        if any(one and issubclass(error, one.params[0]) for one in found):
            is_read = any(name.id == handler.name for name in syntax.names(handler.body))
            if is_read or handler.name in scope.variables:  # The clause would delete a variable.
                raise Outside
            return handler
    return None
