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
class Selection:
    """The rows that reach a statement: all, some of a parent's, or the turns of their loops."""

    size: int
    parent: Selection | None = None
    find_origins: Callable[[], Array] = lambda: np.arange(0)
    #: The columns of the expressions that were evaluated on these rows.
    known: dict[ir.Node, Any] = field(default_factory=dict)
    #: The selections of the two arms of each test, and the selection of each loop's ``Turns``.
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

    def where(self, mask: Array) -> Selection | None:
        """Return the selection of the rows in ``mask``, if there are any."""
        size = int(np.count_nonzero(mask))
        if size == self.size:
            return self
        return Selection(size, self, lambda: np.flatnonzero(mask)) if size else None

    def lineage(self) -> Iterator[Selection]:
        """Give this selection and its ancestors."""
        selection: Selection | None = self
        while selection:
            yield selection
            selection = selection.parent

    def owner_of(self, child: object) -> Selection:
        """Return the selection that a test or a loop has divided already, or else this one."""
        is_unfinished = False
        for selection in self.lineage():
            if child in selection.children and not is_unfinished:
                return selection
            is_unfinished = selection.is_one_turn
        return self

    def rows_in(self, ancestor: Selection | None, rows: Array | None = None) -> Array:
        """Return the row of ``ancestor``, or else of the input, behind each row or some of them."""
        for selection in self.lineage():
            if selection is ancestor or selection.parent is None:
                break
            rows = selection.origins if rows is None else selection.origins.take(rows)
        return np.arange(self.size) if rows is None else rows

    def home_of(self, node: ir.Node) -> Selection | None:
        """Return the nearest selection in which ``node`` was evaluated."""
        selection: Selection | None = self
        while selection and node not in selection.known:
            selection = selection.parent
        return selection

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


def place_for(node: ir.Node, selection: Selection) -> Selection:
    """Return the selection in which to evaluate ``node``: the one that has what it is made of."""
    match node.op:
        case "select":
            return selection.owner_of(node.args[0])
        case "final":
            return selection.owner_of(node.params[0].turns)
        case "before":
            return next(one for one in selection.lineage() if one.turns is node.params[0].turns)
        case "loop index":
            return next(one for one in selection.lineage() if one.turns and one.turns.index is node)
        case "key":
            return [*selection.lineage()][-1]
    return selection


def is_invariant(node: ir.Node, selection: Selection, outer: Selection) -> bool:
    """Tell whether ``node``, in ``selection``, is made only from what ``outer`` has."""
    if (
        node.op == "constant"
        or outer.home_of(node)
        or place_for(node, selection) in outer.lineage()
    ):
        return True
    is_of_args = node.op in ("call", "either", "guard", "sequence", "fitted", "item", "tuple")
    return is_of_args and all(is_invariant(arg, selection, outer) for arg in node.args)


class Emission(NamedTuple):
    """What a statement emitted. ``find_rows`` gives the selection's row behind each of its own."""

    selection: Selection
    column: Any
    find_rows: Callable[[], Array] | None = None

    def rows_in(self, ancestor: Selection) -> Array:
        """Return the row of ``ancestor`` that emitted each row of the column."""
        return self.selection.rows_in(ancestor, self.find_rows() if self.find_rows else None)


def in_order(emissions: list[Emission], selection: Selection) -> Emission:
    """Merge the emissions of some statements, row by row of ``selection``, in Python's order.

    They must come in the order of the source, with those of each inner loop merged already.
    """
    first, columns = emissions[0], [emission.column for emission in emissions]
    if len(emissions) == 1:
        return first
    if all(one.selection is first.selection and not one.find_rows for one in emissions):
        turns = np.arange(first.selection.size)
        return Emission(first.selection, interleaved(columns), lambda: turns.repeat(len(columns)))
    rows = np.concatenate([emission.rows_in(selection) for emission in emissions])
    order = rows.argsort(kind="stable")
    return Emission(selection, stacked(columns).take(order), lambda: rows.take(order))
