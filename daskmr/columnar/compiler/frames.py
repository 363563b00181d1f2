"""The sets of rows on which statements run, and putting what they emit in Python's order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar.columns import interleaved, stacked
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.compiler import ir
from daskmr.core.classes import lazy_dataclass


@lazy_dataclass(eq=False)
class Frame:
    """The rows that reach a statement: all, some of a parent's, or the turns of their loops."""

    size: int
    parent: Frame | None = None
    find_origins: Callable[[], Array] = lambda: np.arange(0)
    #: The columns of the expressions that were evaluated on these rows.
    known: dict[ir.Node, Any] = field(default_factory=dict)
    #: The frames of the two arms of each test, and the frame of each loop's ``Turns``.
    children: dict[object, Any] = field(default_factory=dict)
    #: If these rows are turns, their loop.
    turns: ir.Turns | None = None
    #: Whether these rows are one turn of those in the parent, which cannot be evaluated yet.
    is_one_turn: bool = False
    #: Whether these rows stand for the distinct ones of the parent, in any order.
    are_distinct: bool = False
    _inherited: dict[ir.Node, Any] = field(default_factory=dict)

    @cached_property
    def origins(self) -> Array:
        """The parent's row behind each row. They never descend, unless ``are_distinct``."""
        return self.find_origins()

    def where(self, mask: Array) -> Frame | None:
        """Return the frame of the rows in ``mask``, if there are any."""
        size = int(np.count_nonzero(mask))
        if size == self.size:
            return self
        return Frame(size, self, lambda: np.flatnonzero(mask)) if size else None

    def lineage(self) -> Iterator[Frame]:
        """Give this frame and its ancestors."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def owner_of(self, child: object) -> Frame:
        """Return the frame whose rows a test or a loop has divided already, or else this one."""
        is_unfinished = False
        for frame in self.lineage():
            if child in frame.children and not is_unfinished:
                return frame
            is_unfinished = frame.is_one_turn
        return self

    def rows_in(self, ancestor: Frame | None, rows: Array | None = None) -> Array:
        """Return the row of ``ancestor``, or else of the input, behind each row or some of them."""
        for frame in self.lineage():
            if frame is ancestor or frame.parent is None:
                break
            rows = frame.origins if rows is None else frame.origins.take(rows)
        return np.arange(self.size) if rows is None else rows

    def home_of(self, node: ir.Node) -> Frame | None:
        """Return the nearest frame in which ``node`` was evaluated."""
        frame: Frame | None = self
        while frame and node not in frame.known:
            frame = frame.parent
        return frame

    def recall(self, node: ir.Node) -> Any:
        """Return the column of ``node`` if it was evaluated here or in an ancestor."""
        if node in self.known:
            return self.known[node]
        if node not in self._inherited:
            if not (home := self.home_of(node)):
                return None
            near = next((one for one in self.lineage() if node in one._inherited), home)
            self._inherited[node] = near.recall(node).take(self.rows_in(near))
        return self._inherited[node]


class Emission(NamedTuple):
    """What a statement emitted. ``find_rows`` gives the row of ``frame`` behind each of its own."""

    frame: Frame
    column: Any
    find_rows: Callable[[], Array] | None = None

    def rows_in(self, ancestor: Frame) -> Array:
        """Return the row of ``ancestor`` that emitted each row of the column."""
        return self.frame.rows_in(ancestor, self.find_rows() if self.find_rows else None)


def in_order(emissions: list[Emission], frame: Frame) -> Emission:
    """Merge the emissions of some statements, row by row of ``frame``, as Python would give them.

    They must come in the order of the source, with those of each inner loop merged already.
    """
    first, columns = emissions[0], [emission.column for emission in emissions]
    if len(emissions) == 1:
        return first
    if all(one.frame is first.frame and not one.find_rows for one in emissions):
        turns = np.arange(first.frame.size)
        return Emission(first.frame, interleaved(columns), lambda: turns.repeat(len(columns)))
    rows = np.concatenate([emission.rows_in(frame) for emission in emissions])
    order = rows.argsort(kind="stable")
    return Emission(frame, stacked(columns).take(order), lambda: rows.take(order))
