"""Translating functions of ``itertools`` as the plain generators that they are equal to.

They say ``list(iter(items))``, since ``iter`` puts a bound on how much of a ``range`` is listed.
"""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from daskmr.columnar.compiler.ir import Node, constant
from daskmr.columnar.compiler.iterators import Iterators
from daskmr.columnar.compiler.scope import Scope


def _takewhile(test: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if not test(item):
            break
        yield item


def _dropwhile(test: Any, items: Any, /) -> Iterator[Any]:
    items = list(iter(items))
    start = len(items)
    for place, item in enumerate(items):
        if not test(item):
            start = place
            break
    yield from items[start:]


def _filterfalse(test: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if not test(item):
            yield item


def _compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, is_chosen in zip(data, selectors):
        if is_chosen:
            yield item


def _accumulate(items: Any, /, func: Any = operator.add) -> Iterator[Any]:
    items = list(iter(items))
    if items:
        total = items[0]
        yield total
        for item in items[1:]:
            total = func(total, item)
            yield total


def _zip_longest(first: Any, second: Any, /, *, fillvalue: Any = None) -> Iterator[Any]:
    first, second = list(iter(first)), list(iter(second))
    yield from zip(first, second)
    for item in first[len(second) :]:
        yield item, fillvalue
    for item in second[len(first) :]:
        yield fillvalue, item


_RECIPES = {
    getattr(itertools, one.__name__[1:]): one
    for one in (_takewhile, _dropwhile, _filterfalse, _compress, _accumulate, _zip_longest)
}


class Recipes(Iterators):
    """The part of the translator that puts a generator in the place of such a call."""

    def call(self, node: ast.Call, scope: Scope) -> Node:
        found = scope.resolve(node.func)
        as_written = partial(super().call, node, scope)
        if not found or found.kind is not type or found.params[0] not in _RECIPES:
            return as_written()
        by_recipe = partial(self._by_recipe, _RECIPES[found.params[0]], node, scope)
        return self.first_of(scope, by_recipe, as_written)  # type: ignore[no-any-return]

    def _by_recipe(self, recipe: Any, node: ast.Call, scope: Scope) -> Node:
        slow_code, args = self.slow_code, self.items(node.args, scope)
        named = {str(one.arg): self.value(one.value, scope) for one in node.keywords}
        return self.in_columns(self.entered(constant(recipe), args, named, scope, node), slow_code)
