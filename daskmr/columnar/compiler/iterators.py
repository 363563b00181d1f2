"""Translating the standard functions that take or give iterators, such as ``map`` and ``sorted``.

An iterator stands for the list of all its items. A function that is given to one of these, as
``key=`` is, is put in the place of its calls, in a loop over the items.
"""

from __future__ import annotations

import ast
import heapq
import itertools
import operator
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any

from daskmr.columnar.compiler import entries, ir, syntax, variables
from daskmr.columnar.compiler.building import Consumer, turns_over
from daskmr.columnar.compiler.calls import Calls
from daskmr.columnar.compiler.expressions import dict_of, truth
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import registry
from daskmr.columnar.compiler.operations.registry import call
from daskmr.columnar.compiler.purity import is_new, is_users
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.variables import fixed_items, iterator, listed

#: The functions that take ``key=``, each with the place of its items among its arguments.
_KEYED = ((sorted, 0), (min, 0), (max, 0), (heapq.nlargest, 1), (heapq.nsmallest, 1))


class Iterators(Calls):
    """The part of the translator that deals with such calls."""

    def call(self, node: ast.Call, scope: Scope) -> Node:
        found = scope.resolve(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            return super().call(node, scope)
        function: Any = found.params[0] if found else None
        keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
        if (place := next((n for f, n in _KEYED if f is function), None)) is not None:
            key, args = keywords.pop("key", None), self.items(node.args, scope)
            named = {name: self.value(value, scope) for name, value in keywords.items()}
            return self.keyed(function, place, args, named, key, scope)
        match node.args:
            case [callee, *sources] if (function is map or function is filter) and not keywords:
                return self._mapped(function, callee, self.items(sources, scope), scope)
            case [source, *default] if function is next and len(default) < 2 and not keywords:
                return self._next(source, self.items(default, scope), scope)
            case [source, *more] if function is itertools.groupby and keywords.keys() <= {"key"}:
                return self._runs(node, source, [*more, *keywords.values()], scope)
            case [source] if _is_fromkeys(node.func, scope) and not keywords:
                keys = self.value(source, scope)
                pairs = self.gathered(
                    lambda emit: self.each(keys, lambda key: emit(ir.pack([key, ir.NONE])), False)
                )
                return dict_of(iterator(pairs))
            case [_, _] | [_, _, _] if function is reduce and not keywords:
                return self._reduce(node, scope)
            case [ast.Starred(value=source)] if function is zip and not keywords:
                rows = listed(self.value(source, scope))
                if fixed := fixed_items(rows):
                    return self.standard_call(zip, fixed, {})
                return iterator(registry.operation(["zip.transposed"], _transposed, [rows], {}))
        return super().call(node, scope)

    def standard_call(self, function: Any, args: list[Node], named: dict[str, Node]) -> Node:
        if function is enumerate and len(args) == 1 and named.keys() == {"start"}:
            args, named = [*args, named["start"]], {}
        if not named and args:
            if function is zip:
                return iterator(self.gathered(partial(self._zipped, args)))
            if function is enumerate and len(args) < 3:
                start = ir.literal(args[1], int) if args[1:] else 0
                return iterator(self.gathered(partial(self._enumerated, args[0], start)))
            if function is iter and len(args) == 1:
                return iterator(variables.list_of(listed(args[0])))
            if function is itertools.islice and 1 < len(args) < 4:
                bounds = [one.params[0] if one.op == "constant" else None for one in args[1:]]
                are_usual = all(type(one) is int and 0 <= one < 2**31 for one in bounds)
                if are_usual and (whole := listed(args[0])).kind is list:
                    return iterator(call(operator.getitem, whole, constant(slice(*bounds))))
            if function is dict and len(args) == 1:
                return dict_of(args[0])
            if (function is list or function is tuple) and len(args) == 1:
                if (items := fixed_items(args[0])) is not None:
                    return ir.pack(items, kind=function)
                if function is list and args[0].op == "iterator" and args[0].args[0].kind is list:
                    return listed(args[0])
        return super().standard_call(function, args, named)

    def _zipped(self, sources: list[Node], emit: Consumer) -> None:
        fixed = list(map(fixed_items, sources))
        if (lengths := [len(items) for items in fixed if items is not None]) and all(lengths):
            # The others are taken to be as long, as the fields of a line are beside their names.
            count = min(lengths)
            self.check(*sources)
            rows = [
                variables.unpacked(source, count, more=True) if items is None else items
                for source, items in zip(sources, fixed)
            ]
            for items in zip(*rows):
                emit(ir.pack(items))
        else:
            turns = turns_over(sources)
            self.output.append(ir.Loop(turns, self.collected(lambda: emit(ir.pack(turns.items)))))

    def _enumerated(self, source: Node, start: int, emit: Consumer) -> None:
        if (items := fixed_items(source)) is not None:
            for place, item in enumerate(items, start):
                emit(ir.pack([constant(place), item]))
        else:
            turns = turns_over([source])
            number = call(operator.add, turns.index, constant(start)) if start else turns.index
            self.output.append(ir.Loop(turns, [ir.Emit(ir.pack([number, turns.items[0]]))]))

    def _mapped(self, function: Any, callee: ast.expr, sources: list[Node], scope: Scope) -> Node:
        """Translate ``map`` or ``filter``."""
        if not sources or (function is filter and sources[1:]):
            raise Outside
        is_none = function is filter and isinstance(callee, ast.Constant) and callee.value is None
        apply = (lambda args, _: args[0]) if is_none else self.callable(callee, scope)

        def turn(emit: Consumer, item: Node) -> None:
            result = apply(variables.unpacked(item, len(sources)) if sources[1:] else [item], {})
            if function is map:
                emit(result)
            else:
                self.fork(truth(result), scope, partial(emit, item), lambda: None)

        items = self.standard_call(zip, sources, {}) if sources[1:] else sources[0]
        return iterator(self.gathered(lambda emit: self.each(items, partial(turn, emit), False)))

    def _reduce(self, node: ast.Call, scope: Scope) -> Node:
        """Translate a ``reduce`` as a loop, if it keeps scalars and all turns can go at once."""
        args, slow_code = self.items(node.args, scope), self.slow_code
        if len(args) == 3 and (filling := self._filling(args, node, scope)):
            return self.in_columns(filling, slow_code)
        if len(args) == 2:
            self.check(items := call(list, listed(args[1])))
            first, results = call(operator.getitem, items, constant(0)), list[Node]()
            # A call that is thrown away shows what shape the first item should have.
            self.collected(
                lambda: results.append(self.applied(args[0], [first] * 2, {}, scope, node))
            )
            args[1:] = (
                call(operator.getitem, items, constant(slice(1, None))),
                _shaped(first, *results),
            )
        elif len(args) != 3 or not _has_only_numbers(args[2]):
            raise Outside
        return self.in_columns(self.entered(constant(_reduced), args, {}, scope, node), slow_code)

    def in_columns(self, called: Scope, slow_code: tuple[int, int]) -> Node:
        """Translate a function of ours that stands for Python's, unless that adds slow parts."""
        result = self.inlined(called)
        if self.slow_code != slow_code:
            raise Outside
        return result

    def _filling(self, args: list[Node], node: ast.Call, scope: Scope) -> Scope | None:
        """Return the scope of a loop for a ``reduce`` that fills a new list, dict or Counter."""
        function, items, start = args
        is_empty = start.op == "constant" and start.kind in (list, dict, Counter)
        if not is_empty or start.params[0] or function.op != "constant":
            return None
        is_plain = function.kind is FunctionType and is_users(function.params[0])
        if not is_plain or not self._is_new(node.args[2], scope):
            return None
        called = self.entered(function, [start, ir.UNSET], {}, scope, node)
        if not (loop := entries.as_loop(called.tree)):
            return None
        total, rest = (one.arg for one in loop.args.args)
        called.tree, called.variables = loop, {total: start, rest: items}
        called.owned[total] = start.kind
        return called

    def _is_new(self, node: ast.expr, scope: Scope) -> bool:
        """Tell whether nothing else refers to the list or the dict that ``node`` gives."""
        match node:
            case ast.Call(args=[], keywords=[]) if callee := scope.resolve(node.func):
                if not is_users(callee.params[0]):
                    return callee.params[0] in (list, dict, Counter)
        return is_new(node, scope, self.library)

    def _runs(self, node: ast.Call, source: ast.expr, key: list[ast.expr], scope: Scope) -> Node:
        """Translate a ``groupby`` whose loop names each group, which then lasts for one turn."""
        use = syntax.only_use(node, scope.tree)
        loop = next((one for one in ast.walk(scope.tree) if getattr(one, "iter", 0) is use), None)
        match getattr(loop, "target", None), key:
            case ast.Tuple(elts=[_, ast.Name() as group]), [] | [_]:
                self.iterated.add(group)
            case _:
                raise Outside
        self.check(items := variables.sequence(self.value(source, scope)))
        keys = self.ranks(items, self.callable(key[0], scope)) if key else items
        return iterator(registry.operation(["itertools.groupby"], _runs, [items, keys], {}))

    def ranks(self, items: Node, apply: Callable[[list[Node], dict[str, Node]], Node]) -> Node:
        """Return the list of what a ``key=`` function gives for ``items``."""
        ranks = self.gathered(
            lambda emit: self.each(items, lambda item: emit(apply([item], {})), False)
        )
        return listed(iterator(ranks))

    def _next(self, source: ast.expr, default: list[Node], scope: Scope) -> Node:
        found = self.value(source, scope)
        if found.op != "iterator":
            raise Outside
        items = listed(found)
        self.check(items, *default)
        if fixed := fixed_items(items):
            first, rest = fixed[0], ir.pack(fixed[1:], kind=list)
        else:
            first = call(operator.getitem, items, constant(0))
            first = ir.choice(truth(items), first, *default) if default else first
            rest = call(operator.getitem, items, constant(slice(1, None)))
        if isinstance(source, ast.Name):
            scope.variables[source.id] = iterator(rest, found.params)
        return first

    def keyed(
        self,
        function: Any,
        place: int,
        args: list[Node],
        named: dict[str, Node],
        key: ast.expr | None,
        scope: Scope,
    ) -> Node:
        """Translate a call that may have ``key=``, which becomes the list of the items' ranks."""
        if key is None or (isinstance(key, ast.Constant) and key.value is None):
            return self.standard_call(function, args, named)
        if len(args) > 1 and not place:
            args = [ir.pack(args)] if function is not sorted else []
        if len(args) != place + 1:
            raise Outside
        apply, source = self.callable(key, scope), listed(args[place])
        fixed = fixed_items(source)
        items = variables.sequence(source) if fixed is None else ir.pack(fixed, kind=list)
        self.check(items)
        ranks = self.ranks(items, apply)
        if fixed and not named and (function is min or function is max) and ranks.op == "tuple":
            self.check(ranks)
            beats = operator.lt if function is min else operator.gt
            best, rank = fixed[0], ranks.args[0]
            for item, other in zip(fixed[1:], ranks.args[1:]):
                test = call(beats, other, rank)
                best, rank = ir.choice(test, item, best), ir.choice(test, other, rank)
                self.check(best, rank)
            return best
        by_ranks, name = partial(_by_ranks, function), registry.entry_name(function)
        return registry.operation([name], by_ranks, [*args[:place], items], {**named, "key": ranks})


def _is_fromkeys(callee: ast.expr, scope: Scope) -> bool:
    is_named = isinstance(callee, ast.Attribute) and callee.attr == "fromkeys"
    owner = scope.resolve(callee.value) if is_named else None  # type: ignore[attr-defined]
    return owner is not None and owner.params[0] is dict


def _by_ranks(function: Any, /, *args: Any, key: list[Any], **named: Any) -> Any:
    """Call a function that asks once for each item's rank, in order, with those ranks."""
    return function(*args, key=partial(next, iter(key)), **named)


def _runs(items: Any, keys: Any) -> list[tuple[Any, list[Any]]]:
    return [(key, list(run)) for key, run in _by_ranks(itertools.groupby, items, key=keys)]


def _reduced(function: Any, items: Any, result: Any) -> Any:
    """Do what ``functools.reduce`` does, in a form that can be translated."""
    for item in items:
        result = function(result, item)
    return result


def _shaped(node: Node, like: Node) -> Node:
    """Return ``node`` as scalars, in tuples and lists as ``like`` has them. Others are refused."""
    if not (items := fixed_items(like) if like.kind in (tuple, list) else None):
        if like.kind not in (*ir.SCALARS, object):
            raise Outside
        return ir.guard(node, ir.SCALARS.__contains__, "an item that is no scalar")
    whole = ir.guard(node, (like.kind,).__contains__, "an item of another type")
    return ir.pack(list(map(_shaped, variables.unpacked(whole, len(items)), items)), kind=like.kind)


def _has_only_numbers(node: Node) -> bool:
    items = fixed_items(node) if node.kind in (tuple, list) else None
    return all(map(_has_only_numbers, items)) if items else node.kind in ir.NUMBERS


def _transposed(rows: Any) -> list[tuple[Any, ...]]:
    return list(zip(*rows))
