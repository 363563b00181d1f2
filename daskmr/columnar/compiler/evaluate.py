"""Running a program on a batch of columns.

Each statement runs once for a whole batch, on the *frame* of rows that reach it. An ``if`` makes a
frame of some of its parent's rows, and a loop makes one with a row for each item. Python would run
row by row instead, so what the statements emit is at last sorted into the order that it would give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import BadRows, Unsupported, require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import (
    Column,
    Tuples,
    from_values,
    repeated,
    stacked,
    type_of,
)
from daskmr.columnar.compiler import ir
from daskmr.columnar.keys import KeyNumbers
from daskmr.columnar.producing import Columns
from daskmr.columnar.splitting import Parts
from daskmr.columnar.tables import Records
from daskmr.columnar.text import Text, ramps

#: Strings this short tend to repeat, so it pays to find the distinct ones before calling Python.
_WORD_BYTES = 16
#: A loop has a row for each turn, and a loop within a loop squares their number.
_MAX_TURNS = 2**21


@dataclass(eq=False)
class _Frame:
    """The rows that reach a statement: all, some of a parent's, or the items of their lists."""

    size: int
    parent: _Frame | None = None
    find_origins: Callable[[], Array] = lambda: np.arange(0)
    #: If the rows are the items of a loop, the turn of that statement.
    loop_turn: int | None = None
    known: dict[ir.Node, Any] = field(default_factory=dict)

    @cached_property
    def origins(self) -> Array:
        """The parent's row behind each row."""
        return self.find_origins()

    def where(self, mask: Array) -> _Frame | None:
        """Return the frame of the rows in ``mask``, if there are any."""
        size = int(np.count_nonzero(mask))
        if size == self.size:
            return self
        return _Frame(size, self, lambda: np.flatnonzero(mask)) if size else None

    def records(self) -> Array:
        """Return the input row behind each row."""
        return self.parent.records().take(self.origins) if self.parent else np.arange(self.size)

    def recall(self, node: ir.Node) -> Any:
        """Return the column of ``node`` if it was evaluated here or in an ancestor."""
        if node not in self.known and self.parent is not None:
            inherited = self.parent.recall(node)
            if inherited is not None:
                self.known[node] = inherited.take(self.origins)
        return self.known.get(node)


class Outcome(NamedTuple):
    """What a program gave for one batch."""

    #: In Python's order, with nothing from the refused records.
    pairs: Columns | None
    #: Returns the input row of each pair.
    origins: Callable[[], Array]
    #: The ascending input rows that the real function must do.
    refused: Array
    #: Why the first of those to be noticed was refused.
    reason: str
    counters: Counter[Any]


class _Emission(NamedTuple):
    frame: _Frame
    #: Statements take their turns in the order of the source.
    turn: int
    column: Any

    def positions(self, top: _Frame, size: int) -> list[Any]:
        """Return sort keys for the first ``size`` rows, most significant first: Python's order."""
        frame, rows, keys = self.frame, np.arange(size), list[Any]([self.turn])
        while frame is not top:
            assert frame.parent is not None
            if frame.loop_turn is not None:
                keys = [frame.loop_turn, rows, *keys]
            frame, rows = frame.parent, frame.origins.take(rows)
        return [rows, *keys]


def _merged(emissions: list[_Emission], top: _Frame) -> Any:
    """Return the columns of ``emissions`` as one, in the order that Python would give them."""
    if len(emissions) == 1:
        return emissions[0].column
    column = stacked([emission.column for emission in emissions])
    positions = [emission.positions(top, emission.frame.size) for emission in emissions]
    depth = max(map(len, positions))
    # Emissions come in turn, so without loops a stable sort by row is enough.
    keys = [
        np.concatenate([np.broadcast_to([*own, *[0] * depth][n], len(own[0])) for own in positions])
        for n in range(1 if depth == 2 else depth)
    ]
    return column.take(np.lexsort(keys[::-1]))


def _counted(counts: list[_Emission], top: _Frame) -> Counter[Any]:
    """Add up ``Count`` statements, with the names in the order that Python would meet them."""
    if counts[1:]:
        counts = sorted(counts, key=lambda one: np.hstack(one.positions(top, 1)).tolist())
    counters: Counter[Any] = Counter()
    for frame, _, statement in counts:
        counters[statement.name] += statement.amount * frame.size
    return counters


def _bounded(turns: Array) -> Array:
    require(turns.max() <= _MAX_TURNS and turns.sum() <= _MAX_TURNS, "a loop with too many turns")
    return turns


def _loop_items(column: Any, kind: type) -> tuple[Column, Callable[[], Array]]:
    """Return the items of all rows' loops, and a way to find the row of each."""
    require(_kind_of(column) is (int if kind is int else list), "an operand of another type")
    if kind is int:
        turns = _bounded(column.clip(0))
        return ramps(np.zeros_like(turns), turns), lambda: np.arange(len(turns)).repeat(turns)
    if not column.whole.is_lines:  # Whole lines have no more items than the batch has bytes.
        _bounded(column.lengths())
    return column.flattened(), lambda: np.arange(len(column)).repeat(column.lengths())


def _kind_of(column: object) -> type:
    if isinstance(column, Parts | Records):
        return list if isinstance(column, Parts) else dict
    return type_of(column)


def _call_python(function: Any, args: tuple[ir.Node, ...], columns: dict[ir.Node, Any]) -> Column:
    """Call ``function`` for each row, or for each distinct row of one column of short strings."""
    first, rows = next(iter(columns.values())), None
    if len(columns) == 1 and isinstance(first, Text) and first.sizes.mean() <= _WORD_BYTES:
        distinct = KeyNumbers()
        rows = distinct.number(first)
        values = dict.fromkeys(columns, distinct.keys)
    else:
        for column in columns.values():
            if isinstance(column, Text):
                column.require_copyable()
        values = {arg: column.tolist() for arg, column in columns.items()}
    operands = [values[arg] if arg in values else repeat(arg.params[0]) for arg in args]
    try:
        results = list(map(function, *operands))
    except Exception:
        raise Unsupported("a record that a built-in refuses") from None
    column = from_values(results, fresh=True)
    return column if rows is None else column.take(rows)


class Evaluator:
    """Runs one program on batch after batch."""

    def __init__(self, program: ir.Program) -> None:
        self._program = program
        self._turns = count()
        self._counts: list[_Emission] = []
        self._keys: Callable[[], Column]

    def run(self, keys: Callable[[], Column], values: Any) -> Outcome:
        """Return what the records give. May raise ``Unsupported``, for the whole batch."""
        kept, reason = np.arange(len(values)), ""
        while True:
            is_all = len(kept) == len(values)
            top = _Frame(len(kept))
            top.known[self._program.value] = values if is_all else values.take(kept)
            self._keys = keys if is_all else lambda: keys().take(kept)  # noqa: B023
            self._counts = []
            emissions: list[_Emission] = []
            try:
                if top.size:
                    with np.errstate(all="ignore"):
                        self._block(self._program.body, top, emissions)
                break
            except BadRows as error:
                kept, reason = np.delete(kept, error.rows), reason or str(error)

        def origins() -> Array:
            rows = [emission.frame.records() for emission in emissions]
            return kept.take(np.sort(np.concatenate([kept[:0], *rows])))

        pairs = Columns(*_merged(emissions, top).fields) if emissions else None
        refused = np.delete(np.arange(len(values)), kept)
        return Outcome(pairs, origins, refused, reason, _counted(self._counts, top))

    def _block(self, block: ir.Block, frame: _Frame, out: list[_Emission]) -> None:
        for statement in block:
            match statement:
                case ir.Check(node):
                    self._value(node, frame)
                case ir.Emit(node):
                    column = self._value(node, frame)
                    out.append(_Emission(frame, next(self._turns), column))
                case ir.Branch(test, then, otherwise):
                    mask = self._value(test, frame)
                    for body, rows in ((then, mask), (otherwise, ~mask)):
                        if body and (part := frame.where(rows)):
                            self._block(body, part, out)
                case ir.Loop(items, item, body):
                    column, owners = _loop_items(self._value(items, frame), item.kind)
                    if len(column):
                        inner = _Frame(len(column), frame, owners, next(self._turns))
                        inner.known[item] = column
                        self._block(body, inner, out)
                case ir.Count():
                    self._counts.append(_Emission(frame, next(self._turns), statement))
                case ir.Raise():
                    raise BadRows("a record that the function refuses", frame.records())

    def _value(self, node: ir.Node, frame: _Frame) -> Any:
        if node.op == "constant":
            return repeated(node.params[0], frame.size)
        column = frame.recall(node)
        if column is None:
            column = frame.known[node] = self._compute(node, frame)
        return column

    def _compute(self, node: ir.Node, frame: _Frame) -> Any:
        match node.op:
            case "block":
                results: list[_Emission] = []
                self._block(node.params[0], frame, results)
                return _merged(results, frame)
            case "key" if frame.parent:
                return self._value(node, frame.parent).take(frame.origins)
            case "key":
                return self._keys()
            case "tuple":
                return Tuples(tuple(self._value(arg, frame) for arg in node.args))
            case "and" | "or":
                first, second = node.args
                answer = self._value(first, frame).copy()
                undecided = answer.copy() if node.op == "and" else ~answer
                if part := frame.where(undecided):
                    answer[undecided] = self._value(second, part)
                return answer
        return self._call(node, frame)

    def _call(self, node: ir.Node, frame: _Frame) -> Any:
        """Do an operation by the first of its entries that takes the types of these columns."""
        function, entries = node.params
        columns = {arg: self._value(arg, frame) for arg in node.args if arg.op != "constant"}
        kinds = [_kind_of(columns[arg]) if arg in columns else arg.kind for arg in node.args]
        entry = next((entry for entry in entries if entry.takes(kinds)), None)
        if entry is None:
            raise Unsupported("an operand of another type")
        if entry.kernel is None:
            return _call_python(function, node.args, columns)
        operands = zip(entry.signature, node.args)
        given = [arg.params[0] if one.fixed else self._value(arg, frame) for one, arg in operands]
        try:
            return entry.kernel(*given)
        except BadRows as error:
            raise BadRows(str(error), frame.records()[error.rows]) from None
