"""Translating ``re.sub`` with a function, as a loop over the matches."""

from __future__ import annotations

import ast
import re
from functools import partial
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations.registry import call, operation
from daskmr.columnar.compiler.purity import is_users
from daskmr.columnar.compiler.recipes import Recipes
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import standard_name
from daskmr.columnar.compiler.variables import listed
from daskmr.columnar.kernels.patterns import elements_of, shortest


class Substitutions(Recipes):
    """The part of the translator that puts a replacement function in the place of its calls."""

    def call(self, node: ast.Call, scope: Scope) -> Node:
        match node:
            case ast.Call(func=ast.Attribute(attr="sub") as callee, args=[*first, new, text]) if (
                _is_function(new, scope) and not node.keywords
            ):
                found = scope.resolve(callee)
                if len(first) == 1 and found and standard_name(found.params[0]) == "re.sub":
                    pattern = call(re.compile, self.value(first[0], scope))
                    return self._substituted(pattern, new, text, scope)
                if (
                    not first
                    and (owner := scope.resolve(callee.value))
                    and owner.kind is re.Pattern
                ):
                    return self._substituted(self.value(callee.value, scope), new, text, scope)
        return super().call(node, scope)

    def _substituted(self, pattern: Node, new: ast.expr, source: ast.expr, scope: Scope) -> Node:
        """Translate the call, unless Python would need the matches, and so find them twice."""
        compiled, regions = ir.literal(pattern, re.Pattern), self.regions
        if not shortest(elements_of(compiled) or ()):
            raise Outside
        apply, text = self.callable(new, scope), ir.typed(self.value(source, scope), str)
        self.check(matches := listed(self.standard_call(re.Pattern.finditer, [pattern, text], {})))
        news = self.ranks(matches, apply)
        if self.regions > regions:
            raise Outside
        return operation(
            ["Pattern.sub_each"], partial(_sub_each, compiled), [text, matches, news], {}
        )


def _is_function(node: ast.expr, scope: Scope) -> bool:
    found = scope.resolve(node) or scope.variables.get(getattr(node, "id", ""), constant(None))
    is_own = found.op == "closure" or (found.op == "constant" and is_users(found.params[0]))
    return is_own or isinstance(node, ast.Lambda)


def _sub_each(pattern: re.Pattern[str], text: str, _: Any, news: list[str]) -> str:
    """Replace the matches of ``pattern`` by ``news``, in turn."""
    return pattern.sub(partial(next, iter(news)), text)
