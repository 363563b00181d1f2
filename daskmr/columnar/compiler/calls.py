"""Translating calls: of the user's functions, of those that take a function, and of iterators."""

from __future__ import annotations

import ast
import heapq
import inspect
import itertools
import operator
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial, reduce
from types import BuiltinFunctionType, FunctionType
from typing import Any

from daskmr.columnar.compiler import entries, instances, ir, records, standard, syntax, variables
from daskmr.columnar.compiler.expressions import Consumer, Expressions, dict_of, truth, turns_over
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import registry
from daskmr.columnar.compiler.operations.registry import Attribute, by_python, call, is_lazy
from daskmr.columnar.compiler.purity import is_new, is_users
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.variables import fixed_items, iterator, listed
from daskmr.serialize.inspection import has_placeholder

#: The functions that take ``key=``, each with the place of its items among its arguments.
_KEYED = ((sorted, 0), (min, 0), (max, 0), (heapq.nlargest, 1), (heapq.nsmallest, 1))
#: A function with a loop, or with so many parts, takes longer than finding its distinct arguments.
_LOOPS, _MANY_STEPS = (ast.For, ast.comprehension), 30
_NAMEABLE = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


class Calls(Expressions):
    """The part of the translator that deals with calls."""

    @abstractmethod
    def inlined(self, scope: Scope) -> Node:
        """Translate the body of a function that is called for its value."""

    def call(self, node: ast.Call, scope: Scope) -> Node:
        if any(keyword.arg is None for keyword in node.keywords):
            return self._with_double_star(node, scope)
        found = scope.resolve(node.func)
        function: Any = found.params[0] if found else None
        keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
        if (place := next((n for f, n in _KEYED if f is function), None)) is not None:
            key, args = keywords.pop("key", None), self.items(node.args, scope)
            named = {name: self.value(value, scope) for name, value in keywords.items()}
            return self.keyed(function, place, args, named, key, scope)
        if _only_spells_path(function, node, scope) and not keywords:
            return by_python(function, object, *self.items(node.args, scope))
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
                    return self._standard(zip, fixed, {})
                return iterator(registry.operation(["zip.transposed"], _transposed, [rows], {}))
            case [*first, ast.Starred(value=source)] if not keywords and (
                is_users(function) or records.is_record(function) or function is date
            ):
                args, rest = self.items(first, scope), self.value(source, scope)
                if (items := fixed_items(rest)) is None:
                    items = variables.unpacked(rest, _needed(function) - len(args))
                return self.applied(constant(function), args + items, {}, scope, node)
        apply = self.callable(node.func, scope)
        args = self.items(node.args, scope)
        return apply(args, {name: self.value(value, scope) for name, value in keywords.items()})

    def _with_double_star(self, node: ast.Call, scope: Scope) -> Node:
        """Translate the like of ``Visit(**fields)``, if the signature says which keys it takes."""
        *keywords, last = node.keywords
        callee = scope.resolve(node.func)
        if not callee or any(one.arg is None for one in keywords):
            raise Outside
        function = callee.params[0]
        is_function = type(function) is FunctionType and is_users(function)
        if not (is_function or records.is_record(function)):
            raise Outside
        args = self.items(node.args, scope)
        named = {str(one.arg): self.value(one.value, scope) for one in keywords}
        fields = ir.typed(self.value(last.value, scope))
        parameters = list(inspect.signature(function).parameters.values())[len(args) :]
        rest = [one for one in parameters if one.name not in named]
        are_needed = (one.default is one.empty and one.kind in _NAMEABLE for one in rest)
        if not all(are_needed) or hasattr(function, "__wrapped__"):
            raise Outside
        fields = ir.guard(fields, (dict,).__contains__, "no dict")
        # The look-up fails if there are other keys, as the call would.
        self.check(call(operator.getitem, constant({len(rest): 0}), call(len, fields)))
        named |= {one.name: call(operator.getitem, fields, constant(one.name)) for one in rest}
        self.check(*args, *named.values())
        return self.applied(callee, args, named, scope, node)

    def callable(
        self, callee: ast.expr, scope: Scope
    ) -> Callable[[list[Node], dict[str, Node]], Node]:
        """Evaluate ``callee``, and return what translates a call of it."""
        if isinstance(callee, ast.Attribute) and not scope.resolve(callee):
            owner = self.owner(callee, scope)
            own = records.member_of(owner, callee.attr)
            if owner.op == "instance" and syntax.is_understood(callee.attr):
                raise Outside
            if type(own) is FunctionType and is_users(own):
                return lambda args, named: self._users(own, [owner, *args], named, scope, callee)
            if owner.op == "instance":
                member = self.member(owner, callee, scope)
                return lambda args, named: self.applied(member, args, named, scope, callee)
            if not is_namespace(owner):
                method = Attribute(callee.attr)
                return lambda args, named: self._standard(method, [ir.typed(owner), *args], named)
        function = self.value(callee, scope)
        return lambda args, named: self.applied(function, args, named, scope, callee)

    def applied(
        self, callee: Node, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Node:
        """Translate a call. The body of a function of the user's is put in its place."""
        if callee.op == "closure":
            return self.inlined(self.entered(callee, args, named, scope, site))
        if callee.op != "constant":
            raise Outside
        function = callee.params[0]
        if function is instances.settled:
            return instances.settled(args[0], **named)  # type: ignore[no-any-return]
        if instances.constructor_of(function):
            entered = partial(self.entered, scope=scope, site=site)
            return instances.made(function, args, named, self.proof, entered, self.inlined)
        if is_users(function):
            return self._users(function, args, named, scope, site)
        if has_placeholder(function):
            raise Outside
        if type(function) is partial:
            given = {name: constant(value) for name, value in function.keywords.items()}
            args = [*map(constant, function.args), *args]
            return self.applied(constant(function.func), args, given | named, scope, site)
        if type(function) is operator.itemgetter and len(args) == 1 and not named:
            indices = map(constant, function.__reduce__()[1])
            items = [call(operator.getitem, args[0], index) for index in indices]
            return ir.pack(items) if items[1:] else items[0]
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        if owner is not None and not is_namespace(constant(owner)):
            return self._standard(Attribute(function.__name__), [constant(owner), *args], named)
        return self._standard(function, args, named)

    def entered(
        self, callee: Node, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Scope:
        """Evaluate the arguments of a call, and return the scope of the function."""
        self.check(*args, *named.values())
        if callee.op == "closure":
            tree, outer = callee.params
            names = [one.arg for one in (*tree.args.posonlyargs, *tree.args.args)]
            if named or len(names) != len(args):
                raise Outside
            body = tree.body if isinstance(tree.body, list) else [tree.body]
            called: Scope = outer.within(tree, syntax.assigned(body))
            called.variables.update(zip(names, args))
        else:
            called = Scope.of_call(self.library, callee.params[0], args, named)
        called.caller = scope.place(site)
        return called

    def _users(
        self, function: Any, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Node:
        """Put a function in its place, or, if Python must run some of it, leave all to Python."""

        plain = getattr(function, "__func__", function)

        def in_python() -> Node:
            self.proof.function(function)
            if inspect.isgeneratorfunction(function):
                if site not in scope.drained:  # It may have no end.
                    raise Outside
                as_list = registry.listing(function, self.proof.has_changes)
                return iterator(by_python(as_list, list, *args, **named))
            return by_python(function, object, *args, **named)

        def inlined() -> Node:
            regions, size, steps = self.regions, len(self.output), self.steps
            called = self.entered(constant(function), args, named, scope, site)
            result = self.inlined(called)
            if self.regions > regions and not scope.is_internal:
                with suppress(ir.Refusal, Outside):
                    result, self.output[size:], self.regions = in_python(), [], regions
            elif self.steps - steps > _MANY_STEPS or syntax.has(called.body, *_LOOPS):
                whole = _as_helper([*args, *named.values()], self.output[size:], result)
                if whole:
                    result, self.output[size:] = whole, [ir.Check(whole)]
            return result

        is_recursive = scope.function is plain
        if is_recursive or standard.uncached(plain) is not plain:
            self.regions += is_recursive
            return in_python()
        return self.first_of(scope, inlined, in_python)  # type: ignore[no-any-return]

    def _standard(self, function: Any, args: list[Node], named: dict[str, Node]) -> Node:
        """Translate a call of one of Python's own functions or methods."""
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
        owner: Any = getattr(function, "__self__", None)
        if standard.is_namedtuple(owner) and function == owner._make and len(args) == 1:
            function = owner
            args = variables.unpacked(args[0], len(function._fields))
        are_fixed = all(one.op == "constant" for one in (*args, *named.values()))
        if records.is_record(function) and not standard.is_pure(function):
            self.proof.record(function)
            return records.made(function, args, named)
        if standard.is_namedtuple(function) and not are_fixed:
            return records.made(function, args, named)
        if function is dict and len(args) < 2:
            fields = variables.record(list(map(constant, named)), list(named.values()))
            return variables.united(dict_of(args[0]), fields) if args else fields
        if (
            function is itertools.groupby
        ):  # Its groups are gone by the time that it has been listed.
            raise Outside
        name = function.name if isinstance(function, Attribute) else standard.full_name(function)
        if len(args) == 1 and (record := records.rebuilt(name, args[0], named)):
            self.check(args[0])
            return record
        if standard.only_iterates(name := name or getattr(function, "__name__", "")):
            count = standard.iterated_count(name, len(args))
            args = [*map(listed, args[:count]), *args[count:]]
        node = call(function, *args, **named)
        return iterator(node) if is_lazy(function) else node

    def each(self, items: Node, consume: Consumer, may_splice: bool = True) -> None:
        if not _is_range(items):
            super().each(items, consume, may_splice)
            return
        turns, item = counted(items)
        self.output.append(ir.Loop(turns, self.collected(partial(consume, item))))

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

        items = self._standard(zip, sources, {}) if sources[1:] else sources[0]
        return iterator(self.gathered(lambda emit: self.each(items, partial(turn, emit), False)))

    def _reduce(self, node: ast.Call, scope: Scope) -> Node:
        """Translate a ``reduce`` as a loop, if it keeps scalars and all turns can go at once."""
        args, slow_parts = self.items(node.args, scope), (self.regions, self.cycles)
        if len(args) == 3 and (filling := self._filling(args, node, scope)):
            return self._in_columns(filling, slow_parts)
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
        return self._in_columns(self.entered(constant(_reduced), args, {}, scope, node), slow_parts)

    def _in_columns(self, called: Scope, slow_parts: tuple[int, int]) -> Node:
        result = self.inlined(called)
        if (self.regions, self.cycles) != slow_parts:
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
        keys = self._ranks(items, self.callable(key[0], scope)) if key else items
        return iterator(registry.operation(["itertools.groupby"], _runs, [items, keys], {}))

    def _ranks(self, items: Node, apply: Callable[[list[Node], dict[str, Node]], Node]) -> Node:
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
            return self._standard(function, args, named)
        if len(args) > 1 and not place:
            args = [ir.pack(args)] if function is not sorted else []
        if len(args) != place + 1:
            raise Outside
        apply, source = self.callable(key, scope), listed(args[place])
        fixed = fixed_items(source)
        items = variables.sequence(source) if fixed is None else ir.pack(fixed, kind=list)
        self.check(items)
        ranks = self._ranks(items, apply)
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


def _needed(function: Any) -> int:
    """Count the arguments that a function cannot do without."""
    if function is date:  # It has no signature.
        return 3
    parameters = inspect.signature(function).parameters.values()
    return sum(one.default is one.empty for one in parameters)


def _is_fromkeys(callee: ast.expr, scope: Scope) -> bool:
    is_named = isinstance(callee, ast.Attribute) and callee.attr == "fromkeys"
    owner = scope.resolve(callee.value) if is_named else None  # type: ignore[attr-defined]
    return owner is not None and owner.params[0] is dict


def _only_spells_path(function: Any, node: ast.expr, scope: Scope) -> bool:
    """Tell whether a call makes a ``Path`` only for a part of its text, and so reads no file."""
    if not re.fullmatch(r"pathlib\.(\w+\.)?(Pure|PurePosix)?Path", standard.full_name(function)):
        return False
    uses = {one.value: one for one in ast.walk(scope.tree) if isinstance(one, ast.Attribute)}
    while node in uses and uses[node].attr == "parent":
        node = uses[node]
    return node in uses and uses[node].attr in ("name", "stem", "suffix", "suffixes", "parts")


def _as_helper(args: list[Node], body: ir.Block, result: Node) -> Node | None:
    """Return a call as one expression, if it makes a scalar of what may be one string."""
    varying = [arg for arg in args if arg.op != "constant"]
    if len(varying) != 1 or varying[0].kind not in (str, object) or varying[0].reads:
        return None
    is_scalar = result.kind in ir.SCALARS or (result.kind is object and result.op == "select")
    if not is_scalar or result.op == "constant" or ir.has_effects(body):
        return None
    is_plain = ir.is_value(varying[0]) and ir.is_value(result)
    return Node("helper", result.kind, tuple(varying), (body, result)) if is_plain else None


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


def _is_range(node: Node) -> bool:
    """Tell whether ``node`` is a ``range`` with bounds that vary, and a constant step."""
    if node.op != "call" or node.params[0] is not range or node.params[2]:
        return False
    return 0 < len(node.args) < 3 or (len(node.args) == 3 and node.args[2].op == "constant")


def counted(items: Node) -> tuple[ir.Turns, Node]:
    """Return the turns of a loop over ``items``, and the item of each."""
    if not _is_range(items):
        turns = turns_over([items])
        return turns, turns.items[0]
    bounds = [
        ir.guard(one, lambda kind: kind is int, "a bound that is no int") for one in items.args
    ]
    start, stop = [constant(0), *bounds][-2:] if len(bounds) < 3 else bounds[:2]
    step = ir.literal(bounds[2], int) if bounds[2:] else 1
    count, index = call(operator.sub, stop, start) if bounds[1:] else stop, Node("loop item", int)
    item = index
    if step != 1:
        # This rounds the quotient up.
        count = call(operator.neg, call(operator.floordiv, count, constant(-step)))
        item = call(operator.mul, index, constant(step))
    return ir.Turns((count,), (index,)), call(operator.add, start, item) if bounds[1:] else item
