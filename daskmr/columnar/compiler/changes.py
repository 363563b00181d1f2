"""Translating changes in place to the lists, sets and dicts of a function's own.

No column is ever changed. Each statement gives its variable a new value, which is exact because
nothing else refers to the object.
"""

from __future__ import annotations

import ast
import copy
import operator
import sys
from collections import Counter, deque
from typing import Any

from daskmr.columnar.compiler import ir, syntax, variables
from daskmr.columnar.compiler.assignments import Assignments, changes_of
from daskmr.columnar.compiler.expressions import OPERATORS
from daskmr.columnar.compiler.ir import Node, Outside, Reduction, constant
from daskmr.columnar.compiler.operations.registry import Attribute, call, operation
from daskmr.columnar.compiler.scope import Scope

APPEND = Reduction("append", lambda old, term: [*old, term])
EXTEND = Reduction("extend", lambda old, term: [*old, *term])
#: The variable by which ``nested`` changes an inner part of a record, in one simple statement.
INNER = "_inner_"


class Changes(Assignments):
    """The part of the translator that deals with changes in place."""

    def assignment(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        match targets:
            case [ast.Subscript(value=ast.Name() as owner, slice=key)]:
                self._store(owner, key, source, scope)
            case _:
                super().assignment(targets, source, scope)

    def augment(self, statement: ast.AugAssign, scope: Scope) -> None:
        if syntax.has([statement], ast.NamedExpr):  # Python reads the target first.
            raise Outside
        function = OPERATORS.get(type(statement.op))
        is_added = function is operator.add
        match statement.target:
            case ast.Name(id=name) if is_added and scope.owned.get(name) is list:
                self._extend(name, self._more(name, statement.value, scope), scope)
            case ast.Name(id=name) as owner if is_added and scope.owned.get(name) is Counter:
                self._tally(owner, self.value(statement.value, scope), True, scope)
            case ast.Subscript(value=ast.Name(id=name), slice=key) if _is_record(name, scope):
                index = self.value(key, scope)
                old = call(operator.getitem, scope.variables[name], index)
                old = ir.guard(old, variables.is_immutable, ir.IN_PLACE)
                new = call(function, old, self.value(statement.value, scope))
                self._set_field(name, index, new, scope)
            case ast.Subscript(value=ast.Name() as owner, slice=key) if is_added:
                empty = self._built(owner, scope).params[0]
                factory = int if type(empty) is Counter else getattr(empty, "default_factory", 0)
                if factory not in (int, float):
                    raise Outside
                amount = self.value(statement.value, scope)
                if factory is float:
                    amount = call(operator.add, constant(0.0), amount)
                self._enter(owner, "tallied", [self.value(key, scope), amount], scope)
            case _:
                super().augment(statement, scope)

    def call(self, node: ast.Call, scope: Scope) -> Node:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="pop"), keywords=[]) if (
                scope.owned.get(name) is list and len(node.args) < 2 and _is_statement(node, scope)
            ):
                return self.drop_item(name, node.args[0] if node.args else ast.Constant(-1), scope)
            case ast.Call(
                func=ast.Attribute(value=ast.Name(id=name), attr="pop"), args=[key], keywords=[]
            ) if _is_record(name, scope) and _is_statement(node, scope):
                return self.drop_field(name, key, scope)
            case ast.Call(
                func=ast.Attribute(value=ast.Name(id=name), attr="pop"),
                args=[key, default],
                keywords=[],
            ) if _is_record(name, scope) and _is_statement(node, scope):
                ir.literal(index := self.value(key, scope), str)
                self.check(other := self.value(default, scope))
                old = ir.guard(self._still_owned(name, scope), (dict,).__contains__, "no dict")
                self.check(new := operation(["dict.discard"], _discarded, [old, index], {}))
                self.bind(name, new, scope)
                return call(Attribute("get"), old, index, other)
        return super().call(node, scope)

    def mutation(self, node: ast.Call, scope: Scope) -> None:
        """Translate a call of a method that changes one of the function's own objects."""
        assert isinstance(node.func, ast.Attribute)
        method, keywords = node.func.attr, {str(one.arg): one.value for one in node.keywords}
        match node.func.value, node.args:
            case ast.Name(id=name), [] if method == "sort" and scope.owned.get(name) is list:
                if (key := keywords.pop("key", None)) and name in scope.read_later(key):
                    raise Outside  # A list is empty while it is sorted.
                named = {word: self.value(value, scope) for word, value in keywords.items()}
                self.check(
                    result := self.keyed(sorted, 0, [scope.variables[name]], named, key, scope)
                )
                self.bind(name, result, scope)
            case ast.Name(id=name), [] | [_] if method == "update" and _is_record(name, scope):
                if any(one.arg is None for one in node.keywords):
                    raise Outside
                given = [self._more(name, one, scope) for one in node.args]
                named = {word: self.value(value, scope) for word, value in keywords.items()}
                fields = self.applied(constant(dict), given, named, scope, node)
                old = ir.guard(self._still_owned(name, scope), (dict,).__contains__, "no dict")
                self.check(new := variables.united(old, fields))
                self.bind(name, new, scope)
            case _ if keywords:
                raise Outside
            case ast.Name(id=name), [item] if scope.owned.get(name) is list and method == "append":
                self._append(name, self.value(item, scope), scope)
            case ast.Name(id=name), [items] if scope.owned.get(name) is list and method == "extend":
                self._extend(name, self._more(name, items, scope), scope)
            case ast.Name(id=name), [] if scope.owned.get(name) is list and method == "reverse":
                self.bind(name, _part(scope.variables[name], None, None, -1), scope)
            case ast.Name(id=name), [index, item] if (
                scope.owned.get(name) is list and method == "insert"
            ):
                if abs(place := ir.literal(self.value(index, scope), int)) > sys.maxsize:
                    raise Outside  # A slice takes such a number, but ``insert`` raises.
                self.check(added := ir.pack([ir.typed(self.value(item, scope))], kind=list))
                rest = self._still_owned(name, scope)
                if place:
                    added, rest = _joined(_part(rest, None, place), added), _part(rest, place)
                self.bind(name, _joined(added, rest), scope)
            case ast.Name(id=name) as owner, [item] if (scope.owned.get(name), method) in (
                (set, "add"),
                (deque, "append"),
            ):
                self._enter(owner, None, [self.value(item, scope)], scope)
            case ast.Name(id=name) as owner, [items] if (
                scope.owned.get(name) is set and method == "update"
            ):
                # A set or a dict would be added in another way, on which the order depends.
                members = variables.listed(self._more(name, items, scope))
                members = ir.guard(members, (list, tuple).__contains__, "members that are no list")
                self.check(more := call(list, members))
                self.each(more, self._require_hashable, False)
                old = self._built(owner, scope)
                self.bind(
                    name, variables.with_log(old, _joined(old.args[0], more)), scope, EXTEND, more
                )
            case ast.Name(id=name) as owner, [counts] if (
                scope.owned.get(name) is Counter and method == "update"
            ):
                self._tally(
                    owner, variables.listed(self._more(owner.id, counts, scope)), False, scope
                )
            case ast.Subscript(value=ast.Name() as owner, slice=key), [item] if method == "append":
                if (
                    getattr(self._built(owner, scope).params[0], "default_factory", None)
                    is not list
                ):
                    raise Outside
                self._enter(owner, "grouped", self.items([key, item], scope), scope)
            case ast.Call(
                func=ast.Attribute(value=ast.Name() as owner, attr="setdefault"),
                args=[key, ast.List(elts=[])],
            ), [item] if method == "append":
                self._enter(owner, "grouped", self.items([key, item], scope), scope)
            case _:
                raise Outside

    def _still_owned(self, name: str, scope: Scope) -> Node:
        if name not in scope.owned:
            raise Outside
        return scope.variables[name]

    def _more(self, name: str, items: ast.expr, scope: Scope) -> Node:
        """Translate what is added to a list or a set, unless it would see itself being added."""
        read, node = scope.read_later(items), self.value(items, scope)
        if node.op == "iterator" and name in read:
            raise Outside
        return node

    def _append(self, name: str, item: Node, scope: Scope) -> None:
        self.check(ir.typed(item))
        node = _joined(self._still_owned(name, scope), ir.pack([item], kind=list))
        self.bind(name, node, scope, APPEND, item)

    def _extend(self, name: str, items: Node, scope: Scope) -> None:
        self.check(
            more := call(list, variables.listed(items))
            if items.op != "tuple"
            else ir.pack(items.args, kind=list)
        )
        self.bind(name, _joined(self._still_owned(name, scope), more), scope, EXTEND, more)

    def _built(self, owner: ast.Name, scope: Scope) -> Node:
        node = variables.built(self._still_owned(owner.id, scope))
        if node.op != "built":
            raise Outside
        return node

    def _enter(self, owner: ast.Name, how: str | None, parts: list[Node], scope: Scope) -> None:
        """Put an item in a set or a deque that is being built, or an entry in such a dict."""
        node = self._built(owner, scope)
        if (node.kind in (set, deque)) != (how is None):
            raise Outside
        if node.kind is not deque:
            self._require_hashable(parts[0])
        if how == "tallied":
            parts[1] = ir.guard(parts[1], ir.NUMBERS.__contains__, "an amount that is no number")
        self.check(entry := ir.typed(ir.pack(parts) if how else parts[0]))
        log = _joined(node.args[0], ir.pack([entry], kind=list))
        self.bind(owner.id, variables.with_log(node, log, how), scope, APPEND, entry)

    def _require_hashable(self, key: Node) -> None:
        """Refuse the rows that Python could not hash, even if the set or the dict is never read."""
        if key.kind not in ir.SCALARS:
            self.check(operation(["hashable"], _hashable, [key], {}))

    def _tally(self, owner: ast.Name, counts: Node, is_added: bool, scope: Scope) -> None:
        """Translate ``owner.update(counts)`` or ``owner += counts``, for a ``Counter``."""
        old = self._built(owner, scope)
        operands = [constant(is_added), counts]
        self.check(more := operation(["Counter.counts"], _counts_in, operands, {}))
        new = variables.with_log(old, _joined(old.args[0], more), "tallied")
        if is_added and len(changes_of(owner, scope)) > 1:
            raise Outside  # Adding also drops any other counts that are not positive.
        self.bind(owner.id, new, scope, EXTEND, more)

    def _store(self, owner: ast.Name, key: ast.expr, source: ast.expr, scope: Scope) -> None:
        """Translate ``owner[key] = source``."""
        match source:
            case ast.BinOp(
                left=ast.Call(
                    func=ast.Attribute(value=ast.Name(id=owner.id), attr="get"),
                    args=[same, ast.Constant(value=int(0) as zero)],
                ),
                op=ast.Add(),
            ) if (
                ast.dump(same) == ast.dump(key)
                and zero is not False
                and not _is_record(owner.id, scope)
            ):
                size, index = len(self.output), self.value(key, scope)
                if ir.has_effects(self.output[size:]):  # Python evaluates the key twice.
                    raise Outside
                amount = self.value(source.right, scope)
                return self._enter(owner, "tallied", [index, amount], scope)
        value, index = self.value(source, scope), self.value(key, scope)
        old = self._still_owned(owner.id, scope)
        is_parsed = old.op in ("call", "select") and old.kind in (list, object) and not old.reads
        is_short = old.kind is list and variables.fixed_items(old) and not self.carrying.get(scope)
        if is_short or (is_parsed and index.op == "constant" and index.kind is int):
            self.check(new := with_item(old, index, value))
            return self.bind(owner.id, new, scope)
        is_empty = old.op == "constant" and old.kind is dict
        if index.op == "constant" and (is_empty or _is_record(owner.id, scope)):
            return self._set_field(owner.id, index, value, scope)
        return self._enter(owner, "assigned", [index, value], scope)

    def _set_field(self, name: str, key: Node, value: Node, scope: Scope) -> None:
        """Translate ``record[key] = value``, for a constant string as the key."""
        field, old = ir.literal(key, str), self._still_owned(name, scope)
        if old.kind is dict and (old.op == "dict" or variables.fixed_items(old) is not None):
            items = {**variables.items_by_key(old), field: value}
            new = variables.record(list(map(constant, items)), list(items.values()))
            self.check(value)
        else:
            self.check(new := with_item(old, key, value))
        self.bind(name, new, scope)

    def drop_item(self, name: str, index: ast.expr, scope: Scope) -> Node:
        """Translate ``del items[index]``, for a constant int, and return the item."""
        place = ir.literal(self.value(index, scope), int)
        items = self._still_owned(name, scope)
        self.check(item := call(operator.getitem, items, constant(place)))
        before, after = _part(items, None, place), _part(items, place + 1)
        self.bind(name, {0: after, -1: before}.get(place) or _joined(before, after), scope)
        return item

    def drop_field(self, name: str, key: ast.expr, scope: Scope) -> Node:
        """Translate ``del record[key]``, for a constant string, and return the item."""
        ir.literal(index := self.value(key, scope), str)
        if scope.owned.get(name) is Counter and scope.variables[name].op == "call":
            entry, function = "Counter.__delitem__", _without_count
        elif _is_record(name, scope):
            entry, function = "operator.delitem", _without_item
        else:
            raise Outside
        old = scope.variables[name]
        self.check(new := operation([entry], function, [old, index], {}))
        self.bind(name, new, scope)
        return call(operator.getitem, old, index)


def _is_record(name: str, scope: Scope) -> bool:
    """Tell whether a variable may have a dict of its own that no loop is filling from empty."""
    is_own = scope.owned.get(name) in (dict, object) and name not in scope.defaulting
    return is_own and variables.built(scope.variables[name]).op != "built"


def with_item(old: Node, key: Node, value: Node) -> Node:
    """Return a dict or a list as ``old[key] = value`` leaves it."""
    return operation(["operator.setitem"], _with_item, [old, key, value], {})


def _with_item(record: Any, key: str | int, value: Any) -> Any:
    (record := copy.copy(record))[key] = value
    return record


def _without_item(record: Any, key: str) -> Any:
    (record := copy.copy(record)).pop(key)
    return record


def _discarded(record: dict[Any, Any], key: str) -> Any:
    (record := record.copy()).pop(key, None)
    return record


def _without_count(record: Any, key: str) -> Any:
    del (record := copy.copy(record))[key]
    return record


def _counts_in(is_added: bool, counts: Any) -> list[tuple[Any, int]]:
    """Do what the kernel ``counts_in`` does. The real function gets any unusual counts."""
    entries = list(counts.items()) if isinstance(counts, dict) else [(key, 1) for key in counts]
    hash(tuple(entries))
    if any(type(n) is not int or (is_added and n <= 0) for _, n in entries) or (
        is_added and type(counts) is not Counter
    ):
        raise ValueError
    return entries


def _is_statement(node: ast.Call, scope: Scope) -> bool:
    """Tell whether ``node`` is the only use of its list in a simple statement.

    An item of a yielded tuple may stand beside other uses, and a value before those in its target,
    since they are translated in order.
    """
    if (name := syntax.names([node.func])[0].id) == INNER:
        return True
    if name in scope.awaited:  # An iterator beside the call has yet to read the list.
        return False
    simple = (one for one in ast.walk(scope.tree) if isinstance(one, ast.Assign | ast.Expr))
    wholes = (whole for one in simple for whole in (one.value, one))
    around = next((one for one in wholes if node in ast.walk(one)), None)
    if isinstance(around, ast.Yield) and _is_item_of(around.value, node):
        around = node
    return around is not None and [one.id for one in syntax.names([around])].count(name) == 1


def _is_item_of(whole: ast.expr | None, node: ast.expr) -> bool:
    is_tuple = isinstance(whole, ast.Tuple) and not syntax.has([whole], ast.Starred)
    return whole is node or (is_tuple and any(_is_item_of(one, node) for one in whole.elts))  # type: ignore[union-attr]


def _hashable(key: Any) -> bool:
    hash(key)
    return True


def _part(items: Node, start: int | None, stop: int | None = None, step: int | None = None) -> Node:
    return call(operator.getitem, items, constant(slice(start, stop, step)))


def _joined(first: Node, second: Node) -> Node:
    """Return the concatenation of two lists."""
    items, more = variables.fixed_items(first), variables.fixed_items(second)
    if items is None or more is None:
        return second if items == [] else call(operator.add, first, second)
    return ir.pack(items + more, kind=list)
