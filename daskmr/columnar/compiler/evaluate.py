"""Running a routine on a batch of columns.

Each statement runs once for a whole batch, on the *frame* of rows that reach it. An ``if`` makes a
frame of some of its parent's rows, and a loop makes one with a row for each turn. Python would run
row by row instead, so what the statements emit is merged into the order that it would give.

A row that an operation cannot do gets a copy of another's result, and the batch goes on. Its record
is *refused*: what it has emitted is dropped at the end, and the real function must do it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import (
    TooLarge,
    Unsupported,
    budget,
    most_bytes,
    most_items,
    require,
    require_at_most,
)
from daskmr.columnar.columns import (
    Column,
    Dicts,
    JsonLines,
    Lists,
    Nones,
    Objects,
    Tuples,
    changeables,
    for_stream,
    merged,
    replaced,
    stacked,
    type_of,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.instances import classes_in, instances_of
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text, ramps
from daskmr.columnar.compiler import calling, ir, sequences
from daskmr.columnar.compiler.calling import AllRefused, Refuse
from daskmr.columnar.compiler.deferred import Deferred, in_turn
from daskmr.columnar.compiler.frames import Emission, Frame, in_order
from daskmr.columnar.compiler.operations.registry import imported
from daskmr.columnar.compiler.purity import makes_data
from daskmr.columnar.compiler.scans import Scan
from daskmr.columnar.kernels.tables import Records
from daskmr.columnar.shuffling.storing import weight_of

#: A loop has a row for each turn, and a loop within a loop squares their number.
_MAX_TURNS = 2**21
#: A smaller budget would leave no room for what a plain mapper makes of one record batch.
_LEAST_BUDGET = 2**23
#: A loop that goes turn by turn refuses its last rows, if they are this few and far from done.
_FEW_ROWS = 64
#: Strings this short tend to repeat.
_WORD_BYTES = 16

#: What some statements have emitted, and what they have counted, under the type of the statement.
_Output = defaultdict[type, list[Emission]]


class Outcome(NamedTuple):
    """What a routine gave for one batch."""

    #: In Python's order, with nothing from the refused records.
    pairs: Columns | None
    #: Returns the input row of each pair.
    origins: Callable[[], Array]
    #: The ascending input rows that the real function must do.
    refused: Array
    #: Why the first of those to be noticed was refused, with the user's ``file:line``.
    reason: str
    counters: Counter[Any]
    #: What Python must do to the task's instance, for the records that were not refused.
    deferred: Deferred | None = None


class Evaluator:
    """Runs one routine on batch after batch, for a task whose budget is ``memory``."""

    def __init__(self, routine: ir.Routine, memory: float = inf) -> None:
        self._routine = routine
        self._memory = max(memory, _LEAST_BUDGET)
        self._fused = cache(calling.PythonCall)
        self._is_data = cache(makes_data)
        #: The most rows that any frame of the last batch had.
        self.most_rows = 0

    def run(self, keys: Callable[[], Column], values: Any, has_gaps: bool = False) -> Outcome:
        """Return what the records give. May raise ``Unsupported``, for the whole batch.

        ``has_gaps`` says that records between these have been left to the real function.
        """
        outer = budget.set(self._memory)
        try:
            return self._run(keys, values, has_gaps)
        finally:
            budget.reset(outer)

    def _run(self, keys: Callable[[], Column], values: Any, has_gaps: bool) -> Outcome:
        for kind in classes_in(values):
            require(self._is_data(kind), f"a {kind.__name__}, whose methods may not be pure")
        values = replaced(values, JsonLines, imported("json_records.decoded"))
        top, output = Frame(len(values), known={self._routine.value: values}), _Output(list)
        self._keys, self._place, self._reason, self._refusals = keys, "", "", 0
        self._are_refused, self.most_rows = np.zeros(top.size, bool), top.size
        #: The name and the amount that each code in the column of a ``Count`` stands for.
        self._counted: list[tuple[Any, int]] = []
        #: The frames that have others as their children.
        self._divided: list[Frame] = []
        self._met: list[tuple[Any, Tuples]] = []
        #: The rows of all the columns that have been computed, and of those that were emitted.
        self._computed = self._given = 0
        try:
            if top.size:
                with np.errstate(all="ignore"):
                    self._block(self._routine.body, top, output)
        except Unsupported as error:
            kind = TooLarge if isinstance(error, TooLarge) else Unsupported
            raise kind(self._located(str(error))) from None
        finally:
            # Children refer to their parents, and such a cycle would keep the whole batch alive.
            while self._divided:
                self._divided.pop().children.clear()
        column, origins = self._kept(output[ir.Emit], top)
        if len(column) and self._routine.is_moved_next:
            moved = replaced(column.fields[1], Records, lambda records: records.in_transit())
            column = Tuples((column.fields[0], moved))
        pairs = Columns(*map(for_stream, column.fields)) if len(column) else None
        if pairs:  # Keys may share their text, but a combining table copies them all at once.
            require_at_most(weight_of(pairs.keys), self._memory / 4, "too many keys to keep")
            require(not classes_in(pairs.keys), "a key that is an instance of a class")
            require(not (classes_in(pairs.values) and calling.holds_nan(pairs.values)), "a NaN")
        if pairs and self._routine.may_share:
            require(changeables(pairs.values) < 2, "a value that may hold one object twice")
        counters = self._counters(self._kept(output[ir.Count], top)[0])
        order, rows = self._kept(output[ir.Defer], top)
        refused = np.flatnonzero(self._are_refused)
        has_gaps |= bool(len(refused))
        deferred = in_turn(self._met, order, rows(), has_gaps) if len(order) else None
        return Outcome(pairs, origins, refused, self._reason, counters, deferred)

    def _kept(self, emissions: list[Emission], top: Frame) -> tuple[Any, Callable[[], Array]]:
        """Return what the records that were not refused emitted, and a way to find its rows."""
        if not emissions:
            return np.arange(0), lambda: np.arange(0)
        emission = in_order(emissions, top)
        if not self._reason:
            return emission.column, lambda: emission.rows_in(top)
        rows = emission.rows_in(top)
        kept = np.flatnonzero(~self._are_refused.take(rows))
        return emission.column.take(kept), lambda: rows.take(kept)

    def _counters(self, codes: Array) -> Counter[Any]:
        """Add up the counts, with the names in the order that Python would meet them."""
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

    def _refuser(self, frame: Frame) -> Refuse:
        def refuse(rows: Array, why: str) -> None:
            if len(rows):
                self._refusals += 1
                self._are_refused[frame.rows_in(None, rows)] = True
                self._reason = self._reason or self._located(why)

        return refuse

    # Statements

    def _block(self, block: ir.Block, frame: Frame, output: _Output) -> None:
        with suppress(AllRefused):
            self._statements(block, frame, output)

    def _statements(self, block: ir.Block, frame: Frame, output: _Output) -> None:
        for statement in block:
            match statement:
                case ir.Check(node) if not frame.home_of(node):
                    self._value(node, frame)
                case ir.Emit(node):
                    self._given += frame.size
                    require_at_most(self._given, 2 * most_items(), "too many items to keep")
                    output[ir.Emit].append(Emission(frame, self._value(node, frame)))
                case ir.Branch(test, then, otherwise):
                    for body, arm in zip((then, otherwise), self._arms(test, frame)):
                        if body and arm:
                            self._block(body, arm, output)
                case ir.Loop(turns, body) if inner := self._turns(turns, frame):
                    inside = _Output(list)
                    self._block(body, inner, inside)
                    for kind, emissions in inside.items():
                        output[kind] += [in_order(emissions, inner)] if emissions else []
                case ir.Count():
                    output[ir.Count].append(Emission(frame, self._count(statement, frame)))
                case ir.Defer(site, operands):
                    first = sum(len(earlier) for _, earlier in self._met)
                    packed: Any = for_stream(self._value(operands, frame))
                    self._met.append((site, packed))
                    output[ir.Defer].append(Emission(frame, first + np.arange(frame.size)))
                case ir.Raise(place):
                    self._place = place
                    self._refuser(frame)(np.arange(frame.size), "a record that Python must do")

    def _count(self, statement: ir.Count, frame: Frame) -> Array:
        first = len(self._counted)
        if all(node.op == "constant" for node in statement):
            self._counted.append((statement.name.params[0], statement.amount.params[0]))
            return np.full(frame.size, first)
        counts = zip(*(self._value(node, frame).tolist() for node in statement))
        codes: dict[tuple[Any, ...], int] = {}
        try:
            found = [codes.setdefault(count, first + len(codes)) for count in counts]
        except TypeError:
            raise Unsupported("a counter whose name cannot be hashed") from None
        self._counted += codes
        return np.array(found)

    def _emitted(self, block: ir.Block, frame: Frame) -> tuple[Any, Array]:
        """Return what ``block`` emits, and the row of ``frame`` behind each of its rows."""
        output = _Output(list)
        self._block(block, frame, output)
        if not output[ir.Emit]:
            return Nones(0), np.arange(0)
        emission = in_order(output[ir.Emit], frame)
        return emission.column, emission.rows_in(frame)

    def _arms(self, test: ir.Node, frame: Frame) -> tuple[Frame | None, Frame | None]:
        if test not in frame.children:
            self._divided.append(frame)
            mask = self._value(test.args[0], frame)
            frame.children[test] = frame.where(mask), frame.where(~mask)
        return frame.children[test]  # type: ignore[no-any-return]

    def _turns(self, turns: ir.Turns, frame: Frame) -> Frame | None:
        """Return the frame of a loop's turns, if there are any.

        If it may end early, it is first tried as though it did not, to find where it does.
        """
        if turns not in frame.children:
            self._divided.append(frame)
            sources = [self._value(source, frame) for source in turns.sources]
            inner = _frame_of_turns(turns, sources, frame, None)
            self.most_rows = max(self.most_rows, inner.size if inner else 0)
            if inner and turns.stops and len(stops := self._emitted(turns.stops, inner)[1]):
                limits = np.bincount(inner.origins, minlength=frame.size)
                taken = self._value(turns.index, inner).take(stops) + 1
                np.minimum.at(limits, inner.origins.take(stops), taken)
                inner = _frame_of_turns(turns, sources, frame, limits)
            frame.children[turns] = inner
        return frame.children[turns]  # type: ignore[no-any-return]

    # Expressions

    def _value(self, node: ir.Node, frame: Frame) -> Any:
        if node.op == "constant":
            return calling.constant_column(node.params[0], frame.size)
        if (column := frame.recall(node)) is not None:
            return column
        outer, self._place = self._place, node.place or self._place
        home = _home(node, frame)
        column = self._once_for_each_word(node, home) if node.op in ("call", "either") else None
        home.known[node] = self._compute(node, home) if column is None else column
        self._computed += home.size
        require_at_most(self._computed, most_bytes(), "too many values to keep")
        self._place = outer
        return frame.recall(node)

    def _once_for_each_word(self, node: ir.Node, frame: Frame) -> Any:
        """Evaluate the like of ``"".join(sorted(word))`` on the distinct words, if it is such."""
        parts = _parts_to_compute(node, frame)
        calls = [part for part in parts if part.op == "call"]
        inputs = {arg for call in calls for arg in call.args if arg.op != "constant"} - parts
        makes_lists = node.kind not in (list, set) and any(one.kind in (list, set) for one in calls)
        if len(inputs) != 1 or not makes_lists or frame.are_distinct:
            return None
        words = self._value(inputs.pop(), frame)
        is_short = isinstance(words, Text) and words.sizes.mean() <= _WORD_BYTES
        return self._once_for_each(words, node, frame) if is_short else None

    def _once_for_each(self, strings: Any, node: ir.Node, frame: Frame) -> Any:
        """Evaluate a node that depends only on ``strings`` on the distinct ones, if they repeat."""
        if frame.are_distinct or not isinstance(strings, Text):
            return None
        if not (found := calling.repeats([strings])):
            return None
        (codes, rows), refusals = found, self._refusals
        with suppress(AllRefused):
            column = self._value(node, Frame(len(rows), frame, lambda: rows, are_distinct=True))
            if self._refusals == refusals:  # Otherwise, every row of such a string must be found.
                return calling.decoded(column, codes)
        return None

    def _compute(self, node: ir.Node, frame: Frame) -> Any:
        value, refuse = partial(self._value, frame=frame), self._refuser(frame)
        match node.op:
            case "call":
                return self._call(node, frame)
            case "select":
                return self._select(node, frame)
            case "helper":
                if (column := self._once_for_each(value(node.args[0]), node, frame)) is not None:
                    return column
                self._statements(node.params[0], frame, _Output(list))
                return value(node.params[1])
            case "key":
                return self._keys()
            case "loop index":
                return ramps(np.zeros(len(counts := np.bincount(frame.origins)), np.intp), counts)
            case "tuple":
                return Tuples(tuple(map(value, node.args)), node.kind)
            case "named tuple" | "dataclass":
                return instances_of(node.kind, node.params, tuple(map(value, node.args)))
            case "dict":
                return Dicts(node.params, tuple(map(value, node.args)))
            case "after":
                for arg in node.args[:-1]:
                    if not frame.home_of(arg):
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
                items, rows = self._emitted(node.params[0], frame)
                return Lists.of_lengths(items, np.bincount(rows, minlength=frame.size))
        return self._carried(node, frame)

    def _select(self, node: ir.Node, frame: Frame) -> Any:
        test, *arms = node.args
        mask = self._value(test.args[0], frame)
        if all(arm.op == "constant" or frame.home_of(arm) for arm in arms):
            then, otherwise = (self._value(arm, frame) for arm in arms)
            if isinstance(then, np.ndarray) and type_of(then) is type_of(otherwise):
                return np.where(mask, then, otherwise)
        parts = []
        for arm, part in zip(arms, self._arms(test, frame)):
            if part and arm is not ir.UNUSED:
                with suppress(AllRefused):
                    parts.append((part.rows_in(frame), self._value(arm, part)))
        if not parts:
            return Nones(frame.size) if node.kind is not bool else mask
        if len(parts) == 1:
            (rows, column), are_given = parts[0], np.zeros(frame.size, bool)
            are_given[rows] = True
            return column if len(rows) == frame.size else calling.spread(column, are_given)
        (yes, then), (no, otherwise) = parts
        if isinstance(then, np.ndarray) and type_of(then) is type_of(otherwise):
            column = np.empty(frame.size, then.dtype)
            column[yes], column[no] = then, otherwise
            return column
        return merged(parts)

    def _call(self, node: ir.Node, frame: Frame) -> Any:
        loop = next((one for one in frame.lineage() if one.turns), None)
        outer = loop and loop.parent
        if outer and outer.size < frame.size and _is_invariant(node, frame, outer):
            # It is the same in all the turns of a row, so it is made once for each row.
            rows, are_used = frame.rows_in(outer), np.zeros(outer.size, bool)
            are_used[rows] = True
            column = self._value(node, outer.where(are_used) or frame)
            return column.take((are_used.cumsum() - 1).take(rows))
        calls, refuse = [node], self._refuser(frame)
        while not calls[0].params[1] and (inner := _python_operand(calls[0], frame)):
            calls.insert(0, inner)
        args = calls[0].args
        columns = [None if arg.op == "constant" else self._value(arg, frame) for arg in args]
        if (field := calling.field_of(calls[0], columns)) is not None:
            frame.known[calls[0]] = field
            return field if calls[0] is node else self._call(node, frame)
        column = calling.by_kernel(node, columns, frame.size, refuse) if node.params[1] else None
        if column is not None:
            return column
        operands = [_shared(*one, frame) for one in zip(args, columns) if one[1] is not None]
        sequences.require_bounded(operands, 4 * _MAX_TURNS)
        call = self._fused(tuple(calls))
        if not (self._reason and (call.is_slow or any(map(classes_in, operands)))):
            return calling.by_python(call, operands, frame.size, refuse)
        # Python would not come here for a record that has failed, so a loop might never end on it.
        are_bad = self._are_refused.take(frame.rows_in(None))
        rows = calling.without(are_bad, self._reason, refuse)
        rest = self._refuser(Frame(len(rows), frame, lambda: rows))
        column = calling.by_python(call, [one.take(rows) for one in operands], len(rows), rest)
        return calling.spread(column, ~are_bad)

    # Carried variables

    def _carried(self, node: ir.Node, frame: Frame) -> Any:
        variable: ir.Carried = node.params[0]
        is_final = node.op == "final"
        outer = frame if is_final else frame.parent
        assert outer is not None
        inner = self._turns(variable.turns, outer) if is_final else frame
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

    def _in_lockstep(self, cycle: dict[ir.Carried, ir.Node], inner: Frame, outer: Frame) -> None:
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
            frame = Frame(len(rows), inner, partial(np.asarray, turns), is_one_turn=True)
            frame.known = {one.before: columns[-1].take(going) for one, columns in states.items()}
            try:
                ends = [self._value(end, frame) for end in cycle.values()]
            except AllRefused:
                break
            for columns, end in zip(states.values(), ends):
                columns.append(end)
            places[turns], latest[rows] = latest.take(rows), np.arange(total, total + len(rows))
            total += len(rows)
        for variable, columns in states.items():
            column = stacked(columns)
            inner.children[variable] = column.take(places), column.take(latest)


def _home(node: ir.Node, frame: Frame) -> Frame:
    """Return the frame in which to evaluate ``node``: the one that has what it is made of."""
    match node.op:
        case "select":
            return frame.owner_of(node.args[0])
        case "final":
            return frame.owner_of(node.params[0].turns)
        case "before":
            return next(one for one in frame.lineage() if one.turns is node.params[0].turns)
        case "loop index":
            return next(one for one in frame.lineage() if one.turns and one.turns.index is node)
        case "key":
            return [*frame.lineage()][-1]
    return frame


def _frame_of_turns(
    turns: ir.Turns, sources: list[Any], parent: Frame, limits: Array | None
) -> Frame | None:
    items, find_counts = sequences.zipped(sources, limits, _MAX_TURNS)
    if not len(items[0]):
        return None
    origins = lambda: np.arange(parent.size).repeat(find_counts())  # noqa: E731
    return Frame(len(items[0]), parent, origins, dict(zip(turns.items, items)), turns=turns)


def _parts_to_compute(node: ir.Node, frame: Frame) -> set[ir.Node]:
    """Return ``node``, and the calls that lead to it and have yet to be made."""
    args = node.args[:1] if node.op == "either" else node.args
    calls = (arg for arg in args if arg.op in ("call", "either") and not frame.home_of(arg))
    return {node}.union(*(_parts_to_compute(arg, frame) for arg in calls))


def _is_invariant(node: ir.Node, frame: Frame, outer: Frame) -> bool:
    """Tell whether ``node``, as ``frame`` would evaluate it, is made from what ``outer`` has."""
    if node.op == "constant" or outer.home_of(node) or _home(node, frame) in outer.lineage():
        return True
    is_of_args = node.op in ("call", "either", "guard", "sequence", "fitted", "item", "tuple")
    return is_of_args and all(_is_invariant(arg, frame, outer) for arg in node.args)


def _python_operand(node: ir.Node, frame: Frame) -> ir.Node | None:
    """Return the only operand that varies, if it is a call that Python has yet to make."""
    varying = [arg for arg in node.args if arg.op != "constant"]
    is_python = len(varying) == 1 and varying[0].op == "call" and not varying[0].params[1]
    return varying[0] if is_python and not frame.home_of(varying[0]) else None


def _shared(node: ir.Node, column: Any, frame: Frame) -> Any:
    """Return a column for Python, in which the turns of a loop share the lists of their row."""
    home = frame.home_of(node)
    if home is None or home.size >= frame.size or isinstance(column, np.ndarray | Text | Tuples):
        return column
    if (not hasattr(column, "lengths") and type_of(column) is not dict) or calling.holds_nan(
        column
    ):
        return column
    return Objects(home.known[node].tolist()).take(frame.rows_in(home))
