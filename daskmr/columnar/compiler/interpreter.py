"""Running the statements of a routine on one batch of columns.

Each statement runs once for a whole batch, on the *selection* of rows that reach it. An ``if``
selects some of its parent's rows, and a loop makes a row for each turn. Python would run row by row
instead, so what the statements emit is merged into the order that it would give.

A row that an operation cannot do gets a copy of another's result, and the batch goes on. Its record
is *refused*: what it has emitted is dropped at the end, and the real function must do it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from daskmr.columnar import TooLarge, Unsupported, most_bytes, most_items, require_at_most
from daskmr.columnar.columns import (
    Column,
    Dicts,
    Lists,
    Nones,
    Objects,
    Tuples,
    for_stream,
    merged,
    stacked,
    type_of,
)
from daskmr.columnar.columns.arrays import ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.instances import classes_in, instances_of
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler import calling, ir, sequences
from daskmr.columnar.compiler.calling import AllRefused, Refuse
from daskmr.columnar.compiler.scans import Scan
from daskmr.columnar.compiler.selections import (
    Emission,
    Selection,
    in_order,
    is_invariant,
    place_for,
)

#: A loop has a row for each turn, and a loop within a loop squares their number.
_MAX_TURNS = 2**21
#: A loop that goes turn by turn refuses its last rows, if they are this few and far from done.
_FEW_ROWS = 64
#: Strings this short tend to repeat.
_WORD_BYTES = 16

#: What some statements have emitted, and what they have counted, under the type of the statement.
_Output = defaultdict[type, list[Emission]]


class Interpreter:
    """One run of a routine. ``fused`` gives the function for some calls that Python makes."""

    def __init__(
        self,
        routine: ir.Routine,
        keys: Callable[[], Column],
        values: Any,
        fused: Callable[[tuple[ir.Node, ...]], calling.PythonCall],
    ) -> None:
        self._body, self._keys, self._fused = routine.body, keys, fused
        self._top, self._output = (
            Selection(len(values), known={routine.value: values}),
            _Output(list),
        )
        self.are_refused = np.zeros(len(values), bool)
        #: The reason for the first refusal, and the number of refusals so far.
        self.reason, self._refusals = "", 0
        #: The most rows that any selection has had.
        self.most_rows = len(values)
        #: The deferred statements that were reached, each with its operands.
        self.met: list[tuple[Any, Tuples]] = []
        #: The user's ``file:line`` for what is being evaluated.
        self._place = ""
        #: The name and the amount that each code in the column of a ``Count`` stands for.
        self._counted: list[tuple[Any, int]] = []
        #: The selections that have others as their children.
        self._divided: list[Selection] = []
        #: The rows of all the columns that have been computed, and of those that were emitted.
        self._computed = self._given = 0

    def run(self) -> None:
        """Run the statements, or raise ``Unsupported`` for the whole batch."""
        try:
            if self._top.size:
                with np.errstate(all="ignore"):
                    self._suite(self._body, self._top, self._output)
        except Unsupported as error:
            kind = TooLarge if isinstance(error, TooLarge) else Unsupported
            raise kind(self._located(str(error))) from None
        finally:
            # Children refer to their parents, and such a cycle would keep the whole batch alive.
            while self._divided:
                self._divided.pop().children.clear()

    def kept(self, kind: type) -> tuple[Any, Callable[[], Array]]:
        """Return what statements of this ``kind`` gave, and a way to find its input rows.

        Whatever came of a refused record is left out.
        """
        emissions, top = self._output[kind], self._top
        if not emissions:
            return np.arange(0), lambda: np.arange(0)
        emission = in_order(emissions, top)
        if not self.reason:
            return emission.column, lambda: emission.rows_in(top)
        rows = emission.rows_in(top)
        kept = np.flatnonzero(~self.are_refused.take(rows))
        return emission.column.take(kept), lambda: rows.take(kept)

    def counters(self) -> Counter[Any]:
        """Add up the counts, with the names in the order that Python would meet them."""
        codes, _ = self.kept(ir.Count)
        times = np.bincount(codes)
        firsts = np.full(len(times), len(codes))
        firsts[codes[::-1]] = np.arange(len(codes))[::-1]
        counters: Counter[Any] = Counter()
        for code in codes.take(np.sort(firsts[times > 0])).tolist():
            name, amount = self._counted[code]
            counters[name] += amount * int(times[code])
        return counters

    def _located(self, why: str) -> str:
        return f"{self._place}: {why}" if self._place else why

    def _refuser(self, selection: Selection) -> Refuse:
        def refuse(rows: Array, why: str) -> None:
            if len(rows):
                self._refusals += 1
                self.are_refused[selection.rows_in(None, rows)] = True
                self.reason = self.reason or self._located(why)

        return refuse

    # Statements

    def _suite(self, suite: ir.Suite, selection: Selection, output: _Output) -> None:
        with suppress(AllRefused):
            self._statements(suite, selection, output)

    def _statements(self, suite: ir.Suite, selection: Selection, output: _Output) -> None:
        for statement in suite:
            match statement:
                case ir.Check(node) if not selection.home_of(node):
                    self._value(node, selection)
                case ir.Emit(node):
                    self._given += selection.size
                    require_at_most(self._given, 2 * most_items(), "too many items to keep")
                    output[ir.Emit].append(Emission(selection, self._value(node, selection)))
                case ir.Branch(test, then, otherwise):
                    for body, arm in zip((then, otherwise), self._arms(test, selection)):
                        if body and arm:
                            self._suite(body, arm, output)
                case ir.Loop(turns, body) if inner := self._turns(turns, selection):
                    inside = _Output(list)
                    self._suite(body, inner, inside)
                    for kind, emissions in inside.items():
                        output[kind] += [in_order(emissions, inner)] if emissions else []
                case ir.Count():
                    output[ir.Count].append(Emission(selection, self._count(statement, selection)))
                case ir.Defer(site, operands):
                    first = sum(len(earlier) for _, earlier in self.met)
                    packed: Any = for_stream(self._value(operands, selection))
                    self.met.append((site, packed))
                    output[ir.Defer].append(Emission(selection, first + np.arange(selection.size)))
                case ir.Raise(place):
                    self._place = place
                    self._refuser(selection)(
                        np.arange(selection.size), "a record that Python must do"
                    )

    def _count(self, statement: ir.Count, selection: Selection) -> Array:
        first = len(self._counted)
        if all(node.op == "constant" for node in statement):
            self._counted.append((statement.name.params[0], statement.amount.params[0]))
            return np.full(selection.size, first)
        counts = zip(*(self._value(node, selection).tolist() for node in statement))
        codes: dict[tuple[Any, ...], int] = {}
        try:
            found = [codes.setdefault(count, first + len(codes)) for count in counts]
        except TypeError:
            raise Unsupported("a counter whose name cannot be hashed") from None
        self._counted += codes
        return np.array(found)

    def _emitted(self, suite: ir.Suite, selection: Selection) -> tuple[Any, Array]:
        """Return what ``suite`` emits, and the row of ``selection`` behind each of its rows."""
        output = _Output(list)
        self._suite(suite, selection, output)
        if not output[ir.Emit]:
            return Nones(0), np.arange(0)
        emission = in_order(output[ir.Emit], selection)
        return emission.column, emission.rows_in(selection)

    def _arms(
        self, test: ir.Node, selection: Selection
    ) -> tuple[Selection | None, Selection | None]:
        if test not in selection.children:
            self._divided.append(selection)
            mask = self._value(test.args[0], selection)
            selection.children[test] = selection.where(mask), selection.where(~mask)
        return selection.children[test]  # type: ignore[no-any-return]

    def _turns(self, turns: ir.Turns, selection: Selection) -> Selection | None:
        """Return the selection of a loop's turns, if there are any.

        If it may end early, it is first tried as though it did not, to find where it does.
        """
        if turns not in selection.children:
            self._divided.append(selection)
            sources = [self._value(source, selection) for source in turns.sources]
            inner = _selection_of_turns(turns, sources, selection, None)
            self.most_rows = max(self.most_rows, inner.size if inner else 0)
            if inner and turns.stops and len(stops := self._emitted(turns.stops, inner)[1]):
                limits = np.bincount(inner.origins, minlength=selection.size)
                taken = self._value(turns.index, inner).take(stops) + 1
                np.minimum.at(limits, inner.origins.take(stops), taken)
                inner = _selection_of_turns(turns, sources, selection, limits)
            selection.children[turns] = inner
        return selection.children[turns]  # type: ignore[no-any-return]

    # Expressions

    def _value(self, node: ir.Node, selection: Selection) -> Any:
        if node.op == "constant":
            return calling.constant_column(node.params[0], selection.size)
        if (column := selection.recall(node)) is not None:
            return column
        outer, self._place = self._place, node.place or self._place
        home = place_for(node, selection)
        column = self._once_for_each_word(node, home) if node.op in ("call", "either") else None
        home.known[node] = self._compute(node, home) if column is None else column
        self._computed += home.size
        require_at_most(self._computed, most_bytes(), "too many values to keep")
        self._place = outer
        return selection.recall(node)

    def _once_for_each_word(self, node: ir.Node, selection: Selection) -> Any:
        """Evaluate the like of ``"".join(sorted(word))`` on the distinct words, if it is such."""
        parts = _parts_to_compute(node, selection)
        calls = [part for part in parts if part.op == "call"]
        inputs = {arg for call in calls for arg in call.args if arg.op != "constant"} - parts
        makes_lists = node.kind not in (list, set) and any(one.kind in (list, set) for one in calls)
        if len(inputs) != 1 or not makes_lists or selection.are_distinct:
            return None
        words = self._value(inputs.pop(), selection)
        is_short = isinstance(words, Text) and words.sizes.mean() <= _WORD_BYTES
        return self._once_for_each(words, node, selection) if is_short else None

    def _once_for_each(self, strings: Any, node: ir.Node, selection: Selection) -> Any:
        """Evaluate a node that depends only on ``strings`` on the distinct ones, if they repeat."""
        if selection.are_distinct or not isinstance(strings, Text):
            return None
        if not (found := calling.repeats([strings])):
            return None
        (codes, rows), refusals = found, self._refusals
        with suppress(AllRefused):
            column = self._value(
                node, Selection(len(rows), selection, lambda: rows, are_distinct=True)
            )
            if self._refusals == refusals:  # Otherwise, every row of such a string must be found.
                return calling.decoded(column, codes)
        return None

    def _compute(self, node: ir.Node, selection: Selection) -> Any:
        value, refuse = partial(self._value, selection=selection), self._refuser(selection)
        match node.op:
            case "call":
                return self._call(node, selection)
            case "select":
                return self._select(node, selection)
            case "helper":
                if (
                    column := self._once_for_each(value(node.args[0]), node, selection)
                ) is not None:
                    return column
                self._statements(node.params[0], selection, _Output(list))
                return value(node.params[1])
            case "key":
                return self._keys()
            case "loop index":
                return ramps(
                    np.zeros(len(counts := np.bincount(selection.origins)), np.intp), counts
                )
            case "tuple":
                return Tuples(tuple(map(value, node.args)), node.kind)
            case "named tuple" | "dataclass":
                return instances_of(node.kind, node.params, tuple(map(value, node.args)))
            case "dict":
                return Dicts(node.params, tuple(map(value, node.args)))
            case "after":
                for arg in node.args[:-1]:
                    if not selection.home_of(arg):
                        value(arg)
                return value(node.args[-1])
            case "either":
                with suppress(Unsupported):
                    return value(node.args[0])
                return value(node.args[1])
            case "guard":
                passes, why = node.params
                return calling.guarded(value(node.args[0]), passes, why, refuse)
            case "sequence":
                column = calling.as_tuples(value(node.args[0]))
                return column if sequences.is_sequence(column) else value(node.args[1])
            case "fitted":
                least, most = node.params
                return sequences.fitted(value(node.args[0]), least, most, refuse)
            case "item":
                return sequences.item(value(node.args[0]), node.params[0])
            case "list":
                items, rows = self._emitted(node.params[0], selection)
                return Lists.of_lengths(items, np.bincount(rows, minlength=selection.size))
        return self._carried(node, selection)

    def _select(self, node: ir.Node, selection: Selection) -> Any:
        test, *arms = node.args
        mask = self._value(test.args[0], selection)
        if all(arm.op == "constant" or selection.home_of(arm) for arm in arms):
            then, otherwise = (self._value(arm, selection) for arm in arms)
            if isinstance(then, np.ndarray) and type_of(then) is type_of(otherwise):
                return np.where(mask, then, otherwise)
        parts = []
        for arm, part in zip(arms, self._arms(test, selection)):
            if part and arm is not ir.UNUSED:
                with suppress(AllRefused):
                    parts.append((part.rows_in(selection), self._value(arm, part)))
        if not parts:
            return Nones(selection.size) if node.kind is not bool else mask
        if len(parts) == 1:
            (rows, column), are_given = parts[0], np.zeros(selection.size, bool)
            are_given[rows] = True
            return column if len(rows) == selection.size else calling.spread(column, are_given)
        (yes, then), (no, otherwise) = parts
        if isinstance(then, np.ndarray) and type_of(then) is type_of(otherwise):
            column = np.empty(selection.size, then.dtype)
            column[yes], column[no] = then, otherwise
            return column
        return merged(parts)

    def _call(self, node: ir.Node, selection: Selection) -> Any:
        loop = next((one for one in selection.lineage() if one.turns), None)
        outer = loop and loop.parent
        if outer and outer.size < selection.size and is_invariant(node, selection, outer):
            # It is the same in all the turns of a row, so it is made once for each row.
            rows, are_used = selection.rows_in(outer), np.zeros(outer.size, bool)
            are_used[rows] = True
            column = self._value(node, outer.where(are_used) or selection)
            return column.take((are_used.cumsum() - 1).take(rows))
        calls, refuse = [node], self._refuser(selection)
        while not calls[0].params[1] and (inner := _python_operand(calls[0], selection)):
            calls.insert(0, inner)
        args = calls[0].args
        columns = [None if arg.op == "constant" else self._value(arg, selection) for arg in args]
        if (field := calling.field_of(calls[0], columns)) is not None:
            selection.known[calls[0]] = field
            return field if calls[0] is node else self._call(node, selection)
        column = (
            calling.by_kernel(node, columns, selection.size, refuse) if node.params[1] else None
        )
        if column is not None:
            return column
        operands = [_shared(*one, selection) for one in zip(args, columns) if one[1] is not None]
        sequences.require_bounded(operands, 4 * _MAX_TURNS)
        call = self._fused(tuple(calls))
        if not (self.reason and (call.is_slow or any(map(classes_in, operands)))):
            return calling.by_python(call, operands, selection.size, refuse)
        # Python would not come here for a record that has failed, so a loop might never end on it.
        are_bad = self.are_refused.take(selection.rows_in(None))
        rows = calling.without(are_bad, self.reason, refuse)
        rest = self._refuser(Selection(len(rows), selection, lambda: rows))
        column = calling.by_python(call, [one.take(rows) for one in operands], len(rows), rest)
        return calling.spread(column, ~are_bad)

    # Carried variables

    def _carried(self, node: ir.Node, selection: Selection) -> Any:
        variable: ir.Carried = node.params[0]
        is_final = node.op == "final"
        outer = selection if is_final else selection.parent
        assert outer is not None
        inner = self._turns(variable.turns, outer) if is_final else selection
        initial = self._value(variable.initial, outer)
        if inner is None:
            return initial
        if variable.cycle:
            if variable not in inner.children:
                self._in_lockstep(variable.cycle, inner, outer)
            return inner.children[variable][is_final]
        if variable not in inner.children:
            changes, turns = self._emitted(variable.changes, inner)
            owners, refuse = inner.origins.take(turns), self._refuser(outer)
            scan = (
                Scan(initial, changes, owners, variable.reductions, refuse) if len(turns) else None
            )
            inner.children[variable] = scan, turns
        scan, turns = inner.children[variable]
        if scan is None:
            return initial if is_final else initial.take(inner.origins)
        return scan.final() if is_final else scan.before(inner.origins, turns)

    def _in_lockstep(
        self, cycle: dict[ir.Carried, ir.Node], inner: Selection, outer: Selection
    ) -> None:
        """Find variables that depend on themselves, by the first turn of all rows, and so on."""
        counts = np.bincount(inner.origins, minlength=outer.size)
        firsts, rows = counts.cumsum() - counts, np.arange(outer.size)
        states = {variable: [self._value(variable.initial, outer)] for variable in cycle}
        # Where each row's latest value, and the value before each turn, will be among the states.
        latest, places, total = rows.copy(), inner.origins.copy(), outer.size
        for turn in range(longest := int(counts.max())):
            going = np.flatnonzero(counts.take(rows) > turn)
            rows = rows.take(going)
            if len(rows) < _FEW_ROWS < longest - turn:
                self._refuser(outer)(rows, "a long loop in which each turn needs the one before")
                break
            turns = firsts.take(rows) + turn
            selection = Selection(len(rows), inner, partial(np.asarray, turns), is_one_turn=True)
            selection.known = {
                one.before: columns[-1].take(going) for one, columns in states.items()
            }
            try:
                ends = [self._value(end, selection) for end in cycle.values()]
            except AllRefused:
                break
            for columns, end in zip(states.values(), ends):
                columns.append(end)
            places[turns], latest[rows] = latest.take(rows), np.arange(total, total + len(rows))
            total += len(rows)
        for variable, columns in states.items():
            column = stacked(columns)
            inner.children[variable] = column.take(places), column.take(latest)


def _selection_of_turns(
    turns: ir.Turns, sources: list[Any], parent: Selection, limits: Array | None
) -> Selection | None:
    items, find_counts = sequences.zipped(sources, limits, _MAX_TURNS)
    if not len(items[0]):
        return None
    origins = lambda: np.arange(parent.size).repeat(find_counts())  # noqa: E731
    return Selection(len(items[0]), parent, origins, dict(zip(turns.items, items)), turns=turns)


def _parts_to_compute(node: ir.Node, selection: Selection) -> set[ir.Node]:
    """Return ``node``, and the calls that lead to it and have yet to be made."""
    args = node.args[:1] if node.op == "either" else node.args
    calls = (arg for arg in args if _is_call_to_make(arg, selection))
    return {node}.union(*(_parts_to_compute(arg, selection) for arg in calls))


def _is_call_to_make(node: ir.Node, selection: Selection) -> bool:
    """Tell whether ``node`` has yet to be evaluated, by a call whose operands show all it reads."""
    if selection.home_of(node):
        return False
    return _is_call_to_make(node.args[0], selection) if node.op == "either" else node.op == "call"


def _python_operand(node: ir.Node, selection: Selection) -> ir.Node | None:
    """Return the only operand that varies, if it is a call that Python has yet to make."""
    varying = [arg for arg in node.args if arg.op != "constant"]
    is_python = len(varying) == 1 and varying[0].op == "call" and not varying[0].params[1]
    return varying[0] if is_python and not selection.home_of(varying[0]) else None


def _shared(node: ir.Node, column: Any, selection: Selection) -> Any:
    """Return a column for Python, in which the turns of a loop share the lists of their row."""
    home = selection.home_of(node)
    if (
        home is None
        or home.size >= selection.size
        or isinstance(column, np.ndarray | Text | Tuples)
    ):
        return column
    if (not hasattr(column, "lengths") and type_of(column) is not dict) or calling.holds_nan(
        column
    ):
        return column
    return Objects(home.known[node].tolist()).take(selection.rows_in(home))
