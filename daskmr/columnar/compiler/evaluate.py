"""Running a routine on batch after batch, and making sure that its pairs may stay in columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import budget, require, require_at_most
from daskmr.columnar.columns import Column, JsonLines, Tuples, changeables, for_stream, replaced
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.instances import classes_in
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler import calling, ir
from daskmr.columnar.compiler.deferred import Deferred, in_turn
from daskmr.columnar.compiler.interpreter import Interpreter
from daskmr.columnar.compiler.operations.registry import imported
from daskmr.columnar.compiler.purity import makes_data
from daskmr.columnar.compiler.rewriting import quicker
from daskmr.columnar.kernels.tables import Records
from daskmr.columnar.shuffling.storing import weight_of

#: A smaller budget would leave no room for what a plain mapper makes of one record batch.
_LEAST_BUDGET = 2**23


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
        rewrite = partial(quicker, library=routine.library, tables={})
        fused = partial(calling.PythonCall, quicker=rewrite, has_unstable=routine.has_unstable)
        self._fused = cache(fused)
        self._is_data = cache(makes_data)
        #: The most rows that any selection of the last batch had.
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
        batch = Interpreter(self._routine, keys, values, self._fused)
        try:
            batch.run()
        finally:
            self.most_rows = batch.most_rows
        column, origins = batch.kept(ir.Emit)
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
        counters = batch.counters()
        order, rows = batch.kept(ir.Defer)
        refused = np.flatnonzero(batch.are_refused)
        has_gaps |= bool(len(refused))
        deferred = in_turn(batch.met, order, rows(), has_gaps) if len(order) else None
        return Outcome(pairs, origins, refused, batch.reason, counters, deferred)
