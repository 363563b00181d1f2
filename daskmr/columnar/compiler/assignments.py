"""Translating assignments to variables.

Inside a loop, each of these is also noted as an ``Update``: a reduction and a term, such as "add"
and ``x`` for ``total += x``. From those the evaluator finds a variable in all turns at once.
"""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import field
from functools import cache, lru_cache
from typing import Any

from daskmr.columnar.compiler import ir, syntax, variables
from daskmr.columnar.compiler.expressions import OPERATORS
from daskmr.columnar.compiler.ir import Node, Outside, Reduction
from daskmr.columnar.compiler.operations.registry import call
from daskmr.columnar.compiler.purity import is_new
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.substitutions import Substitutions
from daskmr.core.classes import lazy_dataclass

SET = Reduction("set", lambda old, term: term)
DEFAULT = Reduction("default", lambda old, term: term if old is None else old)
_SIGNS = {operator.gt: ">", operator.ge: ">=", operator.lt: "<", operator.le: "<="}
_MIRRORS: dict[type, type] = {ast.Gt: ast.Lt, ast.Lt: ast.Gt, ast.GtE: ast.LtE, ast.LtE: ast.GtE}


@cache
def by_operator(function: Any, in_place: bool) -> Reduction:
    """Return the reduction of ``x = x + term`` and its like."""

    # To find that a class lacks an attribute takes several times as long as the change.
    is_immutable: Any = lru_cache(variables.is_immutable)

    def change(old: Any, term: Any) -> Any:
        if not is_immutable(type(old)):
            raise TypeError("this would change an object in place")
        return function(old, term)

    return Reduction(function.__name__, change if in_place else function, on_numbers=function)


@cache
def by_comparison(beats: Any, takes_none: bool) -> Reduction:
    """Return the reduction in which a term takes the place of a value that it ``beats``."""

    def change(old: Any, term: Any) -> Any:
        return term if (takes_none and old is None) or beats(term, old) else old

    return Reduction(_SIGNS[beats], change, takes_none)


#: The reductions of ``x = max(x, term)`` and ``x = max(term, x)``, and the same for ``min``.
_EXTREMES = (
    (max, by_comparison(operator.gt, False), Reduction(">=", lambda old, term: max(term, old))),
    (min, by_comparison(operator.lt, False), Reduction("<=", lambda old, term: min(term, old))),
)


@lazy_dataclass
class Carrying:
    """What is known of the innermost loop of a function whose turns run all at once."""

    variables: dict[str, ir.Carried]
    #: The variables with changes that have not been evaluated, and might raise.
    unchecked: set[str] = field(default_factory=set)
    #: Those of them whose changes an inner loop has left for this one to check.
    relied_on: set[ir.Carried] = field(default_factory=set)
    #: The variables whose next assignment has been noted already.
    noted: set[str] = field(default_factory=set)


class Assignments(Substitutions):
    """The part of the translator that deals with variables."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.carrying: dict[Scope, Carrying | None] = {}
        #: How many of each function's loops that may be left by ``break`` surround this point.
        self.depths: dict[Scope, int] = {}

    def bind(self, name: str, node: Node, scope: Scope, *change: Any) -> None:
        """Give a variable its next value. ``change`` may be the reduction and term behind it."""
        if (loop := self.carrying.get(scope)) and name not in loop.noted:
            carried = loop.variables.get(name)
            if carried and not change and name in scope.changed:
                node = variables.built(node)
            reduction, term = change or (SET, node)
            self.output.append(
                ir.Update((scope, name), reduction, term, ir.checks([node] if change else []))
            )
            # Adding to a list cannot raise. To check it, an inner loop would copy all of the list
            # in each turn of the outer one.
            loop.unchecked.update([] if reduction.name in ("set", "append", "extend") else [name])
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
            case [ast.Name(id=name)] if self._accumulated(name, source, scope):
                return
        # In ``words = map(f, words)`` the iterator has the old object, and not the variable.
        read, node = scope.read_later(source, syntax.assigned(targets)), self.value(source, scope)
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
                if is_changeable and is_new(written, scope, self.library):
                    scope.owned[target.id] = value.kind

    def _is_carried(self, name: str, scope: Scope) -> bool:
        """Tell whether a variable may still have its value from the turn before."""
        loop = self.carrying.get(scope)
        if not loop or name not in loop.variables or name in loop.noted:
            return False
        node = scope.variables[name]
        return loop.variables[name] in node.reads and ir.is_value(node)

    def _accumulated(self, name: str, source: ast.expr, scope: Scope) -> bool:
        """Translate the like of ``n = n + x`` or ``top = max(top, x)`` in a loop, if it is that."""
        if not self._is_carried(name, scope) or name in {*scope.owned, *syntax.assigned([source])}:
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
                for function, *reductions in _EXTREMES:
                    if callee.params[0] is function and len(places) == 1:
                        args = [ir.typed(self.value(arg, scope)) for arg in (first, second)]
                        self.check(term := args[1 - places[0]])
                        self.bind(name, call(function, *args), scope, reductions[places[0]], term)
                        return True
        return False

    def augment(self, statement: ast.AugAssign, scope: Scope) -> None:
        """Translate ``target += value`` and its like."""
        function = OPERATORS.get(type(statement.op))
        if syntax.has([statement], ast.NamedExpr):  # Python reads the target first.
            raise Outside
        match statement.target:
            case ast.Name(id=name) as target if variables.is_immutable(scope.owned.get(name, int)):
                scope.lookup(target)
                self.operate(name, function, self.value(statement.value, scope), scope, True)
            case _:
                raise Outside

    def operate(self, name: str, function: Any, term: Node, scope: Scope, in_place: bool) -> None:
        """Translate an operator that gives a variable a new value, and changes no object."""
        old = variables.finished(scope.variables[name])
        if in_place:
            old = ir.guard(old, variables.is_immutable, ir.IN_PLACE)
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
        name, reduction, source = found
        size = len(self.output)
        self.check(term := ir.typed(self.value(source, scope)))
        if ir.has_effects(self.output[size:]):  # Python would not have evaluated it here.
            del self.output[size:]
            return translate()
        self.bind(name, old := scope.variables[name], scope, reduction, term)
        match statement:
            case ast.If(body=[ast.Assign(targets=[ast.Name()])], orelse=[]):
                self.check(*[old] * variables.may_be_unset(old))
                scope.variables[name] = ir.choice(self.test(statement.test, scope), term, old)
                scope.owned.pop(name, None)
                return None
        loop.noted.add(name)
        try:
            return translate()
        finally:
            loop.noted.remove(name)


def changes_of(owner: ast.expr, scope: Scope) -> list[syntax.Mutation]:
    """Return the changes in place that a function makes through the name ``owner``."""
    changes = syntax.mutations([scope.tree])
    return [one for one in changes if syntax.name_of(one.root) == syntax.name_of(owner)]


def _is_used_as_list(target: ast.expr, source: ast.expr, scope: Scope) -> bool:
    """Tell whether a new object of unknown type goes to a variable that has a list's methods."""
    if getattr(target, "id", "") not in scope.changed or "deque" in ast.dump(source):
        return False
    own = (one for one in changes_of(target, scope) if one.depth == 1)
    methods = {syntax.name_of(one.node.func) for one in own if isinstance(one.node, ast.Call)}
    is_list = not methods.isdisjoint({"append", "extend", "insert", "reverse", "sort"})
    return is_list and syntax.is_fresh(source, scope.is_standard)


def _contests(statement: ast.If) -> list[tuple[str, Reduction, ast.expr]]:
    """Return each variable that an ``if`` only sets to a better term, with reduction and term."""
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
    updated = syntax.mutated([statement]) | {
        getattr(one.target, "id", "")
        for one in ast.walk(statement)
        if isinstance(one, ast.AugAssign)
    }
    found = []
    match test:
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _MIRRORS:
            for best, term, kind in (right, left, type(op)), (left, right, _MIRRORS[type(op)]):
                reduction = by_comparison(OPERATORS[kind], unset is not None)
                found += [(best.id, reduction, term)] if isinstance(best, ast.Name) else []
        case _ if not unset and (name := _tested_for_none(test)):
            if isinstance(source := given.get(name), ast.Name):
                found.append((name, DEFAULT, source))
    # The term is taken from the assignment, since that is where its object comes to be shared.
    return [
        (name, reduction, source)
        for name, reduction, term in found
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
