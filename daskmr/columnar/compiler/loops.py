"""Translating loops.

A loop over a few items that are written out is unrolled. Any other runs all its turns at once, so
each variable that it changes becomes a ``Carried``: the body is translated with a placeholder for
the value from the turn before, and the body's ``Update`` statements say how to find that value.
"""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from daskmr.columnar.compiler import entries, idioms, ir, recurrences, syntax, variables
from daskmr.columnar.compiler.assignments import SET, Carrying
from daskmr.columnar.compiler.building import (
    BROKEN,
    RAISED,
    RESULT,
    RETURNED,
    STOP,
    Consumer,
    counted,
    is_range,
)
from daskmr.columnar.compiler.changes import Changes
from daskmr.columnar.compiler.ir import FALSE, TRUE, UNKNOWN, UNSET, Carried, Node, Outside, Suite
from daskmr.columnar.compiler.operations.registry import ANY, Attribute, call, imported, unnamed
from daskmr.columnar.compiler.scope import Scope

#: Starts the name of a dict in which a loop only groups its rows, by the keys of another.
_GROUPS = "rows"


class Loops(Changes):
    """The part of the translator that deals with loops."""

    #: Whether an ``except`` clause, which only Python may run, can affect what is yielded.
    handlers_give = False

    @abstractmethod
    def suite(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Translate some statements."""

    def unless_stopped(self, scope: Scope, translate: Callable[[], None]) -> None:
        """Translate what follows for the rows that have not jumped over it."""

        def rest() -> None:
            scope.variables.update({STOP: FALSE, RETURNED: FALSE, BROKEN: FALSE})
            translate()

        self.fork(scope.variables[STOP], scope, lambda: scope.variables.update({STOP: TRUE}), rest)

    def loop(self, statement: ast.For, scope: Scope) -> None:
        """Translate a ``for`` statement."""
        read = scope.read_later(statement.iter)
        own = sorted((syntax.mutated([statement]) & scope.owned.keys()) - read)
        by_key = (partial(self._by_key, name, statement, scope) for name in own)
        self.first_of(scope, partial(self._as_written, own, statement, scope), *by_key)

    def counting(self, statement: ast.While, scope: Scope) -> None:
        """Translate ``while t < end: ...; t += step`` as a ``for``, which suits ints and times."""
        name, end, step, is_closed = idioms.counter_of(statement)
        body = statement.body[:-1]
        read = scope.read_later(end) | scope.read_later(step)
        changed = syntax.assigned([statement]) | syntax.mutated([statement], by_operators=True)
        has_iterators = any(scope.variables.get(one, UNSET).op == "iterator" for one in read)
        if read & changed or name in syntax.assigned(body) or has_iterators:
            raise Outside
        size = len(self.output)
        first = ir.typed(variables.finished(scope.lookup(ast.copy_location(ast.Name(name), end))))
        bounds = first, self.value(end, scope), self.value(step, scope)
        if ir.has_effects(self.output[size:]):  # Python evaluates those in every turn.
            raise Outside
        self.check(count := unnamed(ANY, int, partial(imported("times.turns"), is_closed), *bounds))
        own = {part: f"_{part}_{self.visits}_" for part in ("first", "step", "count", "range")}
        scope.variables.update(zip(own.values(), (first, bounds[2], count, ir.constant(range))))
        turn, reached = f"_turn_{self.visits}_", "{0} = {first} + {step} * {1}".format
        loop: Any = idioms.parsed(
            f"for {turn} in {own['range']}({own['count']}): {reached(name, turn, **own)}", statement
        )
        loop.body += body
        self.suite([loop, idioms.parsed(reached(name, own["count"], **own), statement)], scope)

    def _by_key(self, name: str, statement: ast.For, scope: Scope) -> None:
        """Translate a loop in which each turn changes one entry of the dict ``name``."""
        empty, groups = scope.variables[name], syntax.derived(_GROUPS, name)
        is_new = (
            empty.op == "constant" and empty.kind in (dict, defaultdict) and not empty.params[0]
        )
        if not is_new or name.startswith(f"_{_GROUPS}_") or scope.has_closures:
            raise Outside
        loop, tree = entries.by_key(statement, name, groups, scope)
        scope.forget_readers([name])
        scope.variables.update({name: UNKNOWN, groups: ir.constant({})})
        scope.owned[groups] = dict
        self.loop(loop, scope)
        del scope.owned[groups]
        items = call(Attribute("items"), variables.finished(scope.variables.pop(groups)))
        function, regions = self.closure(tree, scope), self.regions

        def entry(emit: Consumer, item: Node) -> None:
            key, rows = variables.unpacked(item, 2)
            emit(ir.pack([key, self.applied(function, [rows], {}, scope, statement.iter)]))

        pairs = self.gathered(lambda emit: self.each(items, partial(entry, emit)))
        if self.regions > regions or variables.has_counts(pairs):
            raise Outside
        self.check(filled := variables.of_distinct(pairs))
        self.bind(name, filled, scope)

    def _as_written(self, own: list[str], statement: ast.For, scope: Scope) -> None:
        # Python reads the variables of a generator, and a list that it loops over, as it goes.
        read = scope.read_later(statement.iter)
        is_lazy = syntax.has([statement.iter], ast.GeneratorExp, ast.Lambda) or any(
            (one := scope.variables.get(name)) and (one.op == "closure" or _reads_later(one))
            for name in read
        )
        for name in own:
            if self._with_items_apart(name, statement, scope):
                return
        parts = [statement.target, *statement.body]
        in_place = syntax.mutated(parts) | (syntax.mutated(parts, True) & scope.owned.keys())
        changed = syntax.assigned(parts) | (in_place & scope.variables.keys())
        items = self.value(statement.iter, scope)
        scope.forget_readers(changed)
        unsafe = changed if items.op == "iterator" and is_lazy else in_place
        if read & unsafe or isinstance(statement.iter, ast.Set):
            raise Outside
        leaves = syntax.jumps(statement.body, ast.Break, ast.Return)
        if (fixed := variables.fixed_items(items)) is not None:
            self.check(*fixed)
            self._unrolled(statement, fixed, scope)
        elif leaves or _are_used(changed, statement, scope):
            carrying = partial(self._carrying, statement, items, changed, in_place, leaves, scope)
            rebound = changed - in_place - scope.owned.keys()
            apart = {
                one
                for one in rebound
                if recurrences.has_components(scope.variables.get(one, UNSET))
            }
            ways = [apart, set()] if apart else [apart]
            self.first_of(scope, *(partial(carrying, one) for one in ways))
        else:
            self._independent(statement, items, changed, scope)
        scope.variables[STOP] = _either(scope.variables[RETURNED], scope.variables[BROKEN])
        if statement.orelse:
            if syntax.jumps(statement.orelse, ast.Break, ast.Continue):
                raise Outside
            self.unless_stopped(scope, partial(self.suite, statement.orelse, scope))
        scope.variables.update({STOP: scope.variables[RETURNED], BROKEN: FALSE})

    def _with_items_apart(self, name: str, statement: ast.For, scope: Scope) -> bool:
        """If a loop only does the like of ``totals["n"] += 1``, make a variable of each item."""
        node = scope.variables[name]
        items = variables.items_by_key(node)
        names = {key: syntax.derived(place, name) for place, key in enumerate(items)}
        is_list = node.kind is list
        if not items or scope.has_closures:
            return False
        if not (loop := entries.with_items_apart(statement, name, names, is_list, scope)):
            return False
        scope.forget_readers([name])
        scope.variables.update(zip(names.values(), items.values()))
        if entries.has_own_items(name, statement, scope):
            kinds = zip(names.values(), (item.kind for item in items.values()))
            scope.owned.update((one, kind) for one, kind in kinds if kind in (list, set))
        self.loop(loop, scope)
        values = [variables.finished(scope.variables.pop(one)) for one in names.values()]
        scope.owned = {one: kind for one, kind in scope.owned.items() if one not in names.values()}
        keys = list(map(ir.constant, items))
        self.bind(
            name, ir.pack(values, kind=list) if is_list else variables.record(keys, values), scope
        )
        return True

    def _turn(self, statement: ast.For, item: Node, scope: Scope) -> None:
        self.assign(statement.target, item, scope)
        self.suite(statement.body, scope)
        scope.variables.pop(RAISED, None)

    def _unrolled(self, statement: ast.For, items: list[Node], scope: Scope) -> None:
        # If a clause skips a turn, what follows may meet types that no turn here leaves.
        clauses = [one for one in ast.walk(statement) if isinstance(one, ast.ExceptHandler)]
        self.handlers_give |= syntax.has(clauses, ast.Continue)
        self.depths[scope] = self.depths.get(scope, 0) + 1
        try:
            for item in items:
                self.unless_stopped(scope, partial(self._turn, statement, item, scope))
                scope.variables[STOP] = _either(scope.variables[RETURNED], scope.variables[BROKEN])
        finally:
            self.depths[scope] -= 1

    def _independent(
        self, statement: ast.For, items: Node, changed: set[str], scope: Scope
    ) -> None:
        """Translate a loop whose variables matter only within each turn."""
        outer = dict(scope.variables)

        def turn(item: Node) -> None:
            scope.variables = {**outer, **dict.fromkeys(changed, UNKNOWN)}
            scope.forget_iterators()
            self._turn(statement, item, scope)

        self.each(items, turn, not isinstance(statement.iter, ast.Name))
        scope.variables = {**outer, **dict.fromkeys(changed, UNKNOWN)}
        scope.owned = {name: kind for name, kind in scope.owned.items() if name not in changed}

    def _carrying(
        self,
        statement: ast.For,
        items: Node,
        changed: set[str],
        in_place: set[str],
        leaves: bool,
        scope: Scope,
        apart: set[str],
    ) -> None:
        """Translate any loop. The tuples named in ``apart`` must keep their shapes."""
        turns, item = counted(items)
        start, owned = scope.state
        scope.forget_iterators()
        firsts, loop = {}, Carrying({})
        parts: dict[str, list[Carried]] = {name: [] for name in sorted(apart)}

        def carry(name: str, initial: Node) -> Node:
            parts[name].append(Carried(turns, ir.typed(initial)))
            return parts[name][-1].before

        for name in parts:
            scope.variables[name] = recurrences.rebuilt(start[name], partial(carry, name))
        for name in sorted(changed - apart):
            first = start.get(name, UNSET)
            firsts[name] = first = (
                variables.built(first) if name in in_place & owned.keys() else first
            )
            initial = first.args[0] if first.op == "built" else variables.unguarded(first)
            if ir.is_value(initial):
                loop.variables[name] = carried = Carried(turns, initial)
                scope.variables[name] = _like(first, carried.before)
            else:
                scope.variables[name] = UNKNOWN
        outer, self.carrying[scope] = self.carrying.get(scope), loop
        depth = self.depths[scope] = self.depths.get(scope, 0) + 1
        loops, regions = self.proof.loops, self.regions
        try:
            body = self.collected(partial(self._turn, statement, item, scope))
        finally:
            self.carrying[scope], self.depths[scope] = outer, depth - 1
        if leaves and self.proof.loops > loops:
            raise Outside  # The turns past the last are tried too, and one might take for ever.
        ends, still_owned = scope.state
        if (in_place & owned.keys()) - still_owned.keys():
            raise Outside  # The next turn would change an object that is shared.
        scope.variables = {**start, **dict.fromkeys(changed, UNKNOWN)}
        scope.owned = {name: kind for name, kind in owned.items() if still_owned.get(name) is kind}
        if leaves:
            flags = {BROKEN: (scope, f"{BROKEN}{depth}"), RETURNED: (scope, RETURNED)}
            turns.stops = _changes(
                body, lambda one: [ir.Emit(TRUE)] * (one.variable in flags.values())
            )
            for name, variable in {**flags, RESULT: (scope, RESULT)}.items():
                carried = Carried(turns, start[name])
                is_known = _fill(carried, variable, body, start[name])
                scope.variables[name] = _final(carried) if is_known else UNKNOWN
        lost = {
            one
            for name, one in loop.variables.items()
            if not _fill(one, (scope, name), body, firsts[name]) or ends[name] is UNKNOWN
        }
        if lost & (ir.reads_of(body) | loop.relied_on):
            raise Outside
        # Often the loop only seems to carry variables, since their names are used elsewhere too.
        turns.are_independent = not (leaves or is_range(items) or ir.reads_of(body))
        self.output.append(ir.Loop(turns, body))
        at_end = {one: ends[name] for name, one in loop.variables.items()}
        whole = {one for name, one in loop.variables.items() if name in in_place}
        for name, one in loop.variables.items():
            if one not in whole | lost and one in ir.reads_of(one.changes):
                # Its value at the end of a turn may leave out a change that raises.
                self.output.append(ir.Loop(turns, _changes(body, partial(_checks, (scope, name)))))
                _find_steps(one, variables.unguarded(ends[name]))
        for name, own in parts.items():
            for one, end in zip(own, recurrences.components(start[name], ends[name])):
                at_end[one] = end
                _fill(one, one, [ir.Update(one, SET, end)], one.initial)
                _find_steps(one, end)
            finals = map(_final, own)
            scope.variables[name] = recurrences.rebuilt(start[name], lambda _: next(finals))  # noqa: B023
        for name, carried in loop.variables.items():
            if carried not in lost:
                first = firsts[name]
                if first.op == "built":
                    if ends[name].op != "built":
                        raise Outside
                    first = ends[name]
                scope.variables[name] = _like(first, final := _final(carried))
                around = outer and outer.variables.get(name)
                if outer and name in loop.unchecked and around in carried.initial.reads:
                    # The outer loop makes the same changes, and needs no value for each turn.
                    outer.unchecked.add(name)
                    outer.relied_on.add(outer.variables[name])
                elif name in loop.unchecked:
                    self.check(final)
        _find_cycles(at_end, whole)
        if any(one.cycle for one in at_end):
            if self.regions > regions and not leaves and not ir.has_effects(body):
                raise Outside  # Python is quicker at the whole loop than at a part of each turn.
            self.cycles += 1


def _reads_later(node: Node) -> bool:
    return node.op == "iterator" and bool(node.params)


def _either(first: Node, second: Node) -> Node:
    return first if second is FALSE else ir.choice(first, TRUE, second)


def _are_used(names: set[str], statement: ast.For, scope: Scope) -> bool:
    """Tell whether a loop's variables could matter in a later turn, or after it."""
    own = syntax.assigned([statement.target])
    inside = set(syntax.names([statement]))
    used = {name.id for name in syntax.names([scope.tree]) if name not in inside}
    if not names.isdisjoint(used | scope.variables.keys()):
        return True
    # A variable that is first assigned under an `if` may be read in a later turn.
    for part in statement.body:
        sure = syntax.assigned(part.targets) if isinstance(part, ast.Assign) else set()
        if isinstance(part, ast.For):
            sure = syntax.assigned([part])
        if syntax.assigned([part]) - sure - own:
            return True
        own |= sure
    return False


def _like(first: Node, node: Node) -> Node:
    """Return ``node`` as the value of a variable that was ``first`` before its loop."""
    if first.op == "built":
        return variables.with_log(first, node)
    return variables.maybe_unset(node) if variables.may_be_unset(first) else node


def _changes(body: Suite, emit: Callable[[ir.Update], Suite]) -> Suite:
    """Return just those parts of ``body`` that lead to updates, with ``emit`` in their places."""
    return ir.rewritten(body, lambda one: emit(one) if isinstance(one, ir.Update) else [])


def _checks(variable: object, update: ir.Update) -> Suite:
    return list(update.checks) if update.variable == variable else []


def _fill(carried: Carried, variable: object, body: Suite, first: Node) -> bool:
    """Give a variable its changes, and tell whether columns can hold all of them."""
    updates = [
        one for one in ir.walk(body) if isinstance(one, ir.Update) and one.variable == variable
    ]
    carried.reductions = reductions = list(dict.fromkeys(update.reduction for update in updates))
    terms = {}
    for update in updates:
        term = update.term
        if update.reduction is SET and (first.op == "built" or term.op == "built"):
            if first.op != term.op or not variables.is_alike(first, term):
                return False
            term = term.args[0]
        term = variables.unguarded(term)
        if not ir.is_value(term):
            return False
        code = ir.constant(reductions.index(update.reduction))
        terms[id(update)] = ir.pack([term, code], fold=False) if reductions[1:] else term
    if terms:
        carried.changes = _changes(
            body, lambda one: [ir.Emit(terms[id(one)])] if id(one) in terms else []
        )
    return True


def _find_steps(carried: Carried, end: Node) -> None:
    """Give a variable changes that do not read it, if its value at the ``end`` of a turn allows."""
    with suppress(Outside):
        updates = recurrences.updates(carried, ir.typed(end))
        carried.changes = []
        _fill(carried, carried, updates, carried.initial)


def _final(carried: Carried) -> Node:
    if not carried.changes:
        return carried.initial
    reads = ir.reads_of([ir.Loop(carried.turns, [])]) | {carried}
    kind = bool if carried.initial is FALSE and _are_flags(carried) else object
    return Node("final", kind, params=(carried,), reads=reads)


def _are_flags(carried: Carried) -> bool:
    return list(carried.reductions) == [SET] and all(
        node is TRUE for node in ir.emitted(carried.changes)
    )


def _find_cycles(ends: dict[Carried, Node], in_place: set[Carried]) -> None:
    """Find the variables whose changes depend on themselves, and so must go turn by turn."""
    reads: dict[Carried, frozenset[Carried]] = {}

    def reach(start: Carried) -> set[Carried]:
        found, pending = set[Carried](), [start]
        while pending:
            one = pending.pop()
            if one not in reads:
                is_inner = one.turns is not start.turns
                reads[one] = ir.reads_of(one.changes) | (one.initial.reads if is_inner else set())
            pending += reads[one] - found
            found |= reads[one]
        return found

    reached = {one: reach(one) for one in ends}
    for one in ends:
        if one in reached[one]:
            cycle = [other for other in ends if other in reached[one] and one in reached[other]]
            if in_place.intersection(cycle):  # Each turn would copy all that has been put in it.
                raise Outside
            one.cycle = {other: ir.typed(variables.unguarded(ends[other])) for other in cycle}
