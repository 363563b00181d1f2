"""Running a ``Program`` on a batch of columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, repeated, stacked
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.kernels import Kernels, expect, integers
from daskmr.columnar.parts import Parts
from daskmr.columnar.producing import Columns
from daskmr.columnar.text import ramps

#: A loop has a row for each turn, and a loop within a loop squares their number.
_MAX_TURNS = 2**21


class _Frame:
    """The rows that reach a statement: all, some of a parent's, or the items of their lists."""

    def __init__(
        self,
        size: int,
        parent: _Frame | None = None,
        origins: Callable[[], Array] | None = None,
        loop_turn: int | None = None,
    ) -> None:
        self.size = size
        self.parent = parent
        self.loop_turn = loop_turn
        self.known: dict[ir.Node, Any] = {}
        self._origins = origins

    @cached_property
    def origins(self) -> Array:
        """The parent's row behind each row."""
        assert self._origins is not None
        return self._origins()

    def where(self, mask: Array) -> _Frame | None:
        """Return the frame of the rows in ``mask``, if there are any."""
        size = int(np.count_nonzero(mask))
        if size == self.size:
            return self
        return _Frame(size, self, lambda: np.flatnonzero(mask)) if size else None

    def recall(self, node: ir.Node) -> Any:
        """Return the column of ``node`` if it was evaluated here or in an ancestor."""
        if node not in self.known and self.parent is not None:
            inherited = self.parent.recall(node)
            if inherited is not None:
                self.known[node] = inherited.take(self.origins)
        return self.known.get(node)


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


def _order(emissions: list[_Emission], top: _Frame) -> Array:
    positions = [emission.positions(top, emission.frame.size) for emission in emissions]
    depth = max(map(len, positions))
    # Emissions come in turn, so without loops a stable sort by row is enough.
    keys = [
        np.concatenate([np.broadcast_to([*own, *[0] * depth][n], len(own[0])) for own in positions])
        for n in range(1 if depth == 2 else depth)
    ]
    return np.lexsort(keys[::-1])


def _merged(emissions: list[_Emission], top: _Frame) -> Any:
    """Return the columns of ``emissions`` as one, in the order that Python would give them."""
    if len(emissions) == 1:
        return emissions[0].column
    return stacked([emission.column for emission in emissions]).take(_order(emissions, top))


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
    if kind is int:
        turns = _bounded(integers(column).clip(0))
        return ramps(np.zeros_like(turns), turns), lambda: np.arange(len(turns)).repeat(turns)
    lists = expect(Parts, column)
    if not lists.whole.is_lines:  # Those have no more items than the batch has bytes.
        _bounded(lists.lengths())
    return lists.flattened(), lists.owners


class Evaluator:
    """Runs one program on batch after batch."""

    def __init__(self, program: ir.Program) -> None:
        self._program = program
        self._kernels = Kernels()
        self._turns = count()
        self._counts: list[_Emission] = []
        self._keys: Callable[[], Column]

    def run(self, keys: Callable[[], Column], values: Any) -> tuple[Columns | None, Counter[Any]]:
        """Return the pairs, if there are any, and the counts. May raise ``Unsupported``."""
        top = _Frame(len(values))
        top.known[self._program.value] = values
        self._keys, self._counts = keys, []
        emissions: list[_Emission] = []
        if top.size:
            with np.errstate(all="ignore"):
                self._block(self._program.body, top, emissions)
        pairs = Columns(*_merged(emissions, top).fields) if emissions else None
        return pairs, _counted(self._counts, top)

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
                    raise Unsupported("a record that the function refuses")

    def _value(self, node: ir.Node, frame: _Frame) -> Any:
        if node.op == "constant":
            return repeated(node.params[0], frame.size)
        column = frame.recall(node)
        if column is None:
            column = frame.known[node] = self._compute(node, frame)
        return column

    def _compute(self, node: ir.Node, frame: _Frame) -> Any:
        if node.op == "block":
            results: list[_Emission] = []
            self._block(node.params[0], frame, results)
            return _merged(results, frame)
        if node.op == "key":
            return (
                self._value(node, frame.parent).take(frame.origins)
                if frame.parent
                else self._keys()
            )
        if node.op in ("and", "or"):
            first, second = node.params
            answer = self._value(first, frame).copy()
            undecided = answer.copy() if node.op == "and" else ~answer
            if part := frame.where(undecided):
                answer[undecided] = self._value(second, part)
            return answer
        return self._kernels.apply(node, [self._value(arg, frame) for arg in node.args])
