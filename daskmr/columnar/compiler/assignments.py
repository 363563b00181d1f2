"""Translating assignments, and changes in place to the lists, sets and dicts of a function's own.

Inside a loop, each of these is also noted as an ``Update``: a step and a term, such as "add" and
``x`` for ``total += x``. From those the evaluator finds a variable in all turns at once.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import field
from functools import cache
from typing import Any

from daskmr.columnar.compiler import ir, syntax, variables
from daskmr.columnar.compiler.calls import Calls
from daskmr.columnar.compiler.expressions import OPERATORS
from daskmr.columnar.compiler.ir import Node, Outside, Step, constant
from daskmr.columnar.compiler.operations.registry import call, operation
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.core.classes import lazy_dataclass

SET = Step("set", lambda old, term: term)
DEFAULT = Step("default", lambda old, term: term if old is None else old)
APPEND = Step("append", lambda old, term: [*old, term])
EXTEND = Step("extend", lambda old, term: [*old, *term])
_SIGNS = {operator.gt: ">", operator.ge: ">=", operator.lt: "<", operator.le: "<="}
_MIRRORS: dict[type, type] = {ast.Gt: ast.Lt, ast.Lt: ast.Gt, ast.GtE: ast.LtE, ast.LtE: ast.GtE}


@cache
def by_operator(function: Any, in_place: bool) -> Step:
    """Return the step of ``x = x + term`` and its like."""

    def change(old: Any, term: Any) -> Any:
        if not variables.is_immutable(type(old)):
            raise TypeError("this would change an object in place")
        return function(old, term)

    return Step(function.__name__, change if in_place else function)


@cache
def by_comparison(beats: Any, takes_none: bool) -> Step:
    """Return the step in which a term takes the place of a value that it ``beats``."""

    def change(old: Any, term: Any) -> Any:
        return term if (takes_none and old is None) or beats(term, old) else old

    return Step(_SIGNS[beats], change, takes_none)


#: The steps of ``x = max(x, term)`` and ``x = max(term, x)``, and the same for ``min``.
_EXTREMES = (
    (max, by_comparison(operator.gt, False), Step(">=", lambda old, term: max(term, old))),
    (min, by_comparison(operator.lt, False), Step("<=", lambda old, term: min(term, old))),
)


@lazy_dataclass
class Carrying:
    """What is known of the innermost loop of a function whose turns run all at once."""

    variables: dict[str, ir.Carried]
    #: The variables with changes that have not been evaluated, and might raise.
    unchecked: set[str] = field(default_factory=set)
    #: The variables whose next assignment has been noted already.
    noted: set[str] = field(default_factory=set)


class Assignments(Calls):
    """The part of the translator that deals with variables."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.carrying: dict[Scope, Carrying | None] = {}
        #: How many of each function's loops that may be left by ``break`` surround this point.
        self.depths: dict[Scope, int] = {}

    def bind(self, name: str, node: Node, scope: Scope, *change: Any) -> None:
        """Give a variable its next value. ``change`` may be the step and term that lead to it."""
        if (loop := self.carrying.get(scope)) and name not in loop.noted:
            carried = loop.variables.get(name)
            if carried and not change and name in scope.changed:
                node = variables.built(node)
            step, term = change or (SET, node)
            self.output.append(
                ir.Update((scope, name), step, term, ir.checks([node] if change else []))
            )
            loop.unchecked.update([name] if step is not SET else [])
        scope.variables[name] = node
        scope.forget_readers([name])

    def assign(self, target: ast.expr, node: Node, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            node = variables.iterator(call(list, node)) if target in self.iterated else node
            if not variables.has_counts(node.args[0] if node.op == "iterator" else node):
                self.check(node)
            scope.owned.pop(target.id, None)
            if node.kind is defaultdict:
                scope.defaulting.add(target.id)
            self.bind(target.id, node, scope)
        elif isinstance(target, ast.Tuple | ast.List) and target.elts:
            stars = [n for n, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
            items = variables.unpacked(node, len(target.elts), *stars[:1])  # type: ignore[arg-type]
            for item in items:
                item.place = item.place or scope.place(target)
            for part, item in zip(target.elts, items):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
        else:
            raise Outside

    def assignment(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        """Translate ``a = b = source``."""
        match targets:
            case [ast.Subscript(value=ast.Name() as owner, slice=key)]:
                return self._store(owner, key, source, scope)
            case [ast.Name(id=name)] if self._accumulated(name, source, scope):
                return None
        read, node = scope.read_later(source), self.value(source, scope)
        if node.op == "iterator":
            if targets[1:]:  # Each name would get an iterator of its own.
                raise Outside
            node = variables.iterator(node.args[0], read)
        if node.kind is defaultdict and not (len(targets) == 1 and isinstance(source, ast.Call)):
            raise Outside
        if node.kind is object and _is_used_as_list(targets[0], source, scope):
            node = ir.guard(node, lambda kind: kind is list, "a value that is no list")
            node.kind = list
        for target in targets:
            self.assign(target, node, scope)
        pairs = [(targets[0], source, node)] if len(targets) == 1 else []
        match targets, source:
            case [ast.Tuple() as all_], ast.Tuple() if not syntax.has([all_, source], ast.Starred):
                pairs = list(zip(all_.elts, source.elts, variables.fixed_items(node) or ()))
        for target, written, value in pairs:
            if isinstance(target, ast.Name) and target.id in scope.changed:
                is_changeable = value.kind is object or not variables.is_immutable(value.kind)
                if is_changeable and syntax.is_fresh(written, scope.is_standard):
                    scope.owned[target.id] = value.kind
        return None

    def _is_carried(self, name: str, scope: Scope) -> bool:
        """Tell whether a variable may still have its value from the turn before."""
        loop = self.carrying.get(scope)
        if not loop or name not in loop.variables or name in loop.noted:
            return False
        node = scope.variables[name]
        return loop.variables[name] in node.reads and ir.is_value(node)

    def _accumulated(self, name: str, source: ast.expr, scope: Scope) -> bool:
        """Translate the like of ``n = n + x`` or ``top = max(top, x)`` in a loop, if it is that."""
        if not self._is_carried(name, scope) or name in scope.owned:
            return False
        match source:
            case ast.BinOp(left=ast.Name(id=same), op=op, right=right) if same == name:
                if name in (one.id for one in syntax.names([right])):
                    return False
                self.operate(name, OPERATORS.get(type(op)), self.value(right, scope), scope, False)
                return True
            case ast.Call(args=[first, second], keywords=[]) if callee := scope.resolve(
                source.func
            ):
                places = [
                    n for n, arg in enumerate((first, second)) if getattr(arg, "id", 0) == name
                ]
                for function, *steps in _EXTREMES:
                    if callee.params[0] is function and len(places) == 1:
                        args = [ir.typed(self.value(arg, scope)) for arg in (first, second)]
                        self.check(term := args[1 - places[0]])
                        self.bind(name, call(function, *args), scope, steps[places[0]], term)
                        return True
        return False

    def augment(self, statement: ast.AugAssign, scope: Scope) -> None:
        """Translate ``target += value`` and its like."""
        function = OPERATORS.get(type(statement.op))
        if syntax.has([statement], ast.NamedExpr):  # Python reads the target first.
            raise Outside
        match statement.target:
            case ast.Name(id=name) if function is operator.add and scope.owned.get(name) is list:
                self._extend(name, self._more(name, statement.value, scope), scope)
            case ast.Name(id=name) as owner if (
                function is operator.add and scope.owned.get(name) is Counter
            ):
                self._tally(owner, self.value(statement.value, scope), True, scope)
            case ast.Name(id=name) as target if variables.is_immutable(scope.owned.get(name, int)):
                scope.lookup(target)
                self.operate(name, function, self.value(statement.value, scope), scope, True)
            case ast.Subscript(value=ast.Name() as owner, slice=key) if function is operator.add:
                empty = self._built(owner, scope).params[0]
                if type(empty) is not Counter and getattr(empty, "default_factory", 0) not in (
                    int,
                    float,
                ):
                    raise Outside
                amount = self.value(statement.value, scope)
                if getattr(empty, "default_factory", int) is float:
                    amount = call(operator.add, constant(0.0), amount)
                self._enter(owner, "tallied", [self.value(key, scope), amount], scope)
            case _:
                raise Outside

    def operate(self, name: str, function: Any, term: Node, scope: Scope, in_place: bool) -> None:
        """Translate an operator that gives a variable a new value, and changes no object."""
        old = variables.finished(scope.variables[name])
        if in_place:
            old = ir.guard(old, variables.is_immutable, "an operator that changes its operand")
        node = call(function, old, term)
        if self._is_carried(name, scope):
            self.check(term)
            self.bind(name, node, scope, by_operator(function, in_place), term)
        else:
            self.check(node)
            self.bind(name, node, scope)

    def running_best(self, statement: ast.If, scope: Scope, translate: Callable[[], None]) -> None:
        """Translate an ``if``, and see if it is the like of ``if x > best: best = x``.

        That makes ``best`` a running maximum, which is found without the test that reads it.
        """
        loop = self.carrying.get(scope)
        found = loop and next(
            (one for one in _contests(statement) if self._is_carried(one[0], scope)), None
        )
        if not loop or not found:
            return translate()
        name, step, source = found
        size = len(self.output)
        self.check(term := ir.typed(self.value(source, scope)))
        if ir.has_effects(self.output[size:]):  # Python would not have evaluated it here.
            del self.output[size:]
            return translate()
        self.bind(name, old := scope.variables[name], scope, step, term)
        if (
            not statement.orelse
            and syntax.assigned(statement.body) == {name}
            and not statement.body[1:]
        ):
            scope.variables[name] = ir.choice(self.test(statement.test, scope), term, old)
            return None
        loop.noted.add(name)
        try:
            return translate()
        finally:
            loop.noted.remove(name)

    # Changes in place

    def call(self, node: ast.Call, scope: Scope) -> Node:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="pop"), keywords=[]) if (
                scope.owned.get(name) is list
                and (place := ast.unparse(node).partition(".pop")[2]) in ("()", "(0)", "(-1)")
                and _is_statement(node, scope)
            ):
                is_first, items = place == "(0)", scope.variables[name]
                self.check(item := call(operator.getitem, items, constant(0 if is_first else -1)))
                rest = constant(slice(1, None) if is_first else slice(-1))
                self.bind(name, call(operator.getitem, items, rest), scope)
                return item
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
            case _ if keywords:
                raise Outside
            case ast.Name(id=name), [item] if scope.owned.get(name) is list and method == "append":
                self._append(name, self.value(item, scope), scope)
            case ast.Name(id=name), [items] if scope.owned.get(name) is list and method == "extend":
                self._extend(name, self._more(name, items, scope), scope)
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
            parts[0] = ir.guard(parts[0], variables.is_immutable, "a key that cannot be hashed")
        if how == "tallied":
            parts[1] = ir.guard(parts[1], ir.NUMBERS.__contains__, "an amount that is no number")
        self.check(entry := ir.typed(ir.pack(parts) if how else parts[0]))
        log = _joined(node.args[0], ir.pack([entry], kind=list))
        self.bind(owner.id, variables.with_log(node, log, how), scope, APPEND, entry)

    def _tally(self, owner: ast.Name, counts: Node, is_added: bool, scope: Scope) -> None:
        """Translate ``owner.update(counts)`` or ``owner += counts``, for a ``Counter``."""
        old = self._built(owner, scope)
        operands = [constant(is_added), counts]
        self.check(more := operation(["Counter.counts"], _counts_in, operands, {}))
        new = variables.with_log(old, _joined(old.args[0], more), "tallied")
        if is_added and len(_changes_of(owner, scope)) > 1:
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
            ) if ast.dump(same) == ast.dump(key) and zero is not False:
                size, index = len(self.output), self.value(key, scope)
                if ir.has_effects(self.output[size:]):  # Python evaluates the key twice.
                    raise Outside
                amount = self.value(source.right, scope)
                return self._enter(owner, "tallied", [index, amount], scope)
        value, index = self.value(source, scope), self.value(key, scope)
        old = self._still_owned(owner.id, scope)
        if (
            index.op == "constant"
            and old.kind is dict
            and (old.op == "dict" or variables.fixed_items(old) is not None)
        ):
            self.check(value)
            items = variables.items_by_key(old)
            items[ir.literal(index, str)] = value
            node = variables.record(list(map(constant, items)), list(items.values()))
            return self.bind(owner.id, node, scope)
        return self._enter(owner, "assigned", [index, value], scope)


def _changes_of(owner: ast.expr, scope: Scope) -> list[syntax.Mutation]:
    changes = syntax.mutations([scope.tree])
    return [one for one in changes if syntax.name_of(one.root) == syntax.name_of(owner)]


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
    """Tell whether ``node`` is the only use of its list in a simple statement."""
    name = syntax.names([node])[0].id
    simple = (one for one in ast.walk(scope.tree) if isinstance(one, ast.Assign | ast.Expr))
    around = next((one for one in simple if node in ast.walk(one)), None)
    return around is not None and [one.id for one in syntax.names([around])].count(name) == 1


def _is_used_as_list(target: ast.expr, source: ast.expr, scope: Scope) -> bool:
    """Tell whether a new object of unknown type goes to a variable that has a list's methods."""
    if getattr(target, "id", "") not in scope.changed or "deque" in ast.dump(source):
        return False
    own = (one for one in _changes_of(target, scope) if one.depth == 1)
    methods = {syntax.name_of(one.node.func) for one in own if isinstance(one.node, ast.Call)}
    is_list = not methods.isdisjoint({"append", "extend", "sort"})
    return is_list and syntax.is_fresh(source, scope.is_standard)


def _joined(first: Node, second: Node) -> Node:
    """Return the concatenation of two lists."""
    items, more = variables.fixed_items(first), variables.fixed_items(second)
    if items is None or more is None:
        return second if items == [] else call(operator.add, first, second)
    return ir.pack(items + more, kind=list)


def _contests(statement: ast.If) -> list[tuple[str, Step, ast.expr]]:
    """Return each variable that an ``if`` only replaces by a better term, its step and the term."""
    test, unset = statement.test, None
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) and len(test.values) == 2:
        if not (unset := _tested_for_none(test.values[0])):
            return []
        test = test.values[1]
    given: dict[str, ast.expr | None] = {}
    for first in statement.body:  # Only plain assignments may come before the one that matters.
        if not isinstance(first, ast.Assign):
            break
        given |= {name: ones[0] for name, ones in syntax.sources([first]).items()}
    counts = syntax.sources([statement])
    updated = {
        getattr(one.target, "id", "")
        for one in ast.walk(statement)
        if isinstance(one, ast.AugAssign)
    }
    found = []
    match test:
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _MIRRORS:
            for best, term, kind in (right, left, type(op)), (left, right, _MIRRORS[type(op)]):
                step = by_comparison(OPERATORS[kind], unset is not None)
                found += [(best.id, step, term)] if isinstance(best, ast.Name) else []
        case _ if not unset and (name := _tested_for_none(test)):
            if isinstance(source := given.get(name), ast.Name):
                found.append((name, DEFAULT, source))
    return [
        (name, step, term)
        for name, step, term in found
        if unset in (None, name)
        and (source := given.get(name))
        and ast.dump(source) == ast.dump(term)
        and len(counts[name]) == 1
        and name not in updated
        and counts.keys().isdisjoint(one.id for one in syntax.names([term]))
    ]


def _tested_for_none(test: ast.expr) -> str | None:
    match test:
        case ast.Compare(
            left=ast.Name(id=name), ops=[ast.Is()], comparators=[ast.Constant(value=None)]
        ):
            return name
    return None
