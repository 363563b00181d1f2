"""Translating ``try`` statements.

A record that would raise goes to the real function, handlers and all, so only the body need be
translated. The one handler that is translated too is that for text which is no number.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from functools import partial

from daskmr.columnar.compiler import idioms, ir, syntax, variables
from daskmr.columnar.compiler.ir import Outside, constant
from daskmr.columnar.compiler.loops import Loops
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.operations.numbers import number_or_none
from daskmr.columnar.compiler.scope import Scope


class Tries(Loops):
    """The part of the translator that deals with ``try``."""

    #: How many conditional blocks, and how many ``try`` statements, surround this point.
    conditions = tries = 0

    def conditional(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Translate a block that only some rows reach."""
        self.conditions += 1
        try:
            self.block(body, scope)
        finally:
            self.conditions -= 1

    def attempt(self, statement: ast.Try, scope: Scope) -> None:
        """Translate a ``try`` that has no ``finally``."""
        body, otherwise, loops = statement.body, statement.orelse, self.proof.loops
        self.tries += 1
        try:
            self.first_of(
                scope,
                partial(self._converting, body, statement.handlers, otherwise, scope),
                partial(self.block, [*body, *otherwise], scope),
            )
        finally:
            self.tries -= 1
        if self.proof.loops > loops and syntax.has(body, ast.For, ast.comprehension):
            raise Outside  # The turns past one that fails are run too, and might take for ever.

    def _converting(
        self,
        body: list[ast.stmt],
        handlers: list[ast.ExceptHandler],
        otherwise: list[ast.stmt],
        scope: Scope,
    ) -> None:
        """Translate a ``try`` with the handler too, where that is for ``int(x)`` or ``float(x)``.

        Such a handler may be reached by most records, as when it tells numbers from words.
        """
        handler = next((one for one in handlers if _catches_bad_text(one, scope)), None)
        if not handler or any(name.id == handler.name for name in syntax.names(handler.body)):
            raise Outside
        if handler.name in scope.variables:  # The clause would delete that variable.
            raise Outside
        sites = (
            (place, first, callee.params[0])
            for place, first in enumerate(map(idioms.first_call, body))
            if first and (callee := scope.resolve(first[0].func))
        )
        if not (found := next((one for one in sites if one[2] is int or one[2] is float), None)):
            return self.block([*body, *otherwise], scope)
        place, (site, passed), kind = found
        name = f"_number_{self.steps}_"
        with_name = idioms.replaced(
            body[place], lambda part: ast.Name(name, ast.Load()) if part is site else None
        )

        def convert() -> None:
            number = number_or_none(kind, self.value(site.args[0], scope))
            number.place = scope.place(site)
            scope.variables[name] = ir.guard(number, ir.NUMBERS.__contains__, "no number")
            scope.variables[name].kind = kind
            rest = partial(
                self._converting, [with_name, *body[place + 1 :]], handlers, otherwise, scope
            )
            handle = partial(self._handle, handler, passed, scope)
            self.fork(call(operator.is_, number, ir.NONE), scope, handle, rest)
            del scope.variables[name]

        self.block(body[:place], scope)
        return self.unless_stopped(scope, convert)

    def _handle(self, handler: ast.ExceptHandler, passed: Sequence[ast.expr], scope: Scope) -> None:
        """Translate a handler, whose own failures its ``try`` does not catch.

        Python comes to it only if it has found the names and methods that it ``passed`` on the way.
        """
        for part in passed:
            if isinstance(part, ast.Name) and variables.may_be_unset(found := scope.lookup(part)):
                self.check(found)
            elif isinstance(part, ast.Attribute) and not scope.resolve(part):
                self._require_method(part, scope)
        self.tries -= 1
        try:
            self.conditional(handler.body, scope)
        finally:
            self.tries += 1

    def _require_method(self, method: ast.Attribute, scope: Scope) -> None:
        """Refuse the rows in which a variable lacks this method."""
        if not hasattr(scope.owned.get(syntax.name_of(method.value), object), method.attr):
            has_it = lambda kind: hasattr(kind, method.attr)  # noqa: E731
            self.check(ir.guard(self.value(method.value, scope), has_it, "a missing method"))


def _catches_bad_text(handler: ast.ExceptHandler, scope: Scope) -> bool:
    """Tell whether an ``except`` clause catches a ``ValueError``, or raise ``Outside``."""
    written = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    found = [scope.resolve(one) if one else constant(Exception) for one in written]
    if not all(one and one.kind is type for one in found):
        raise Outside
    return any(one and issubclass(ValueError, one.params[0]) for one in found)
