"""Running the deferred statements of compiled code, each before Python could miss its effect.

Most run at the end of their batch, or before a later record of it goes to the real function. But
the additions of a site that ``is_held`` are summed by key over many batches, and are *settled* only
when the real function needs their dict.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from operator import call, length_hint
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.columnar.aggregates.accumulators import accumulator_for
from daskmr.columnar.aggregates.totals import Totals
from daskmr.columnar.columns import Tuples, sliced
from daskmr.columnar.compiler.deferred import Additions, Deferred, has_only_ints
from daskmr.columnar.compiler.deferring import Site
from daskmr.core.records import Pair
from daskmr.plan.steps import Step
from daskmr.runtime.calls import FAILURES, fail
from daskmr.runtime.streams import PlaceOf

#: So many sums become Python's objects at a time.
_ROWS_AT_ONCE = 4096


class Backlog:
    """The deferred statements of one operator in one task. Its sums take about ``room`` bytes."""

    def __init__(self, step: Step, room: int) -> None:
        self._step = step
        self._room = room
        self._held: dict[Site, _Held] = {}

    def settle(self) -> None:
        """Bring the instance up to date, between two batches."""
        while self._held:
            self._held.popitem()[1].settle()

    def catching_up(
        self, deferred: Deferred | None, record_at: Callable[[int], Pair], place_of: PlaceOf
    ) -> Callable[[int | None], None]:
        """Return the ``catch_up`` of ``merged``. A failure is blamed on the record behind it."""
        functions, operands, rows, additions = deferred or Deferred()
        if any(site.function in functions for site in self._held):
            self.settle()
        for each in additions:
            self._held.setdefault(each.site, _Held(each.site)).waiting = each
        rest = iter(operands)
        results = map(call, functions, rest)

        def catch_up(row: int | None) -> None:
            left = 0 if row is None else len(rows) - int(rows.searchsorted(row))
            try:
                deque(islice(results, length_hint(rest) - left), 0)
            except FAILURES as error:
                failed = int(rows[len(rows) - length_hint(rest) - 1])
                fail(self._step, error, record_at(failed), place_of(failed))
            for held in self._held.values():
                if row is None:
                    held.end_batch(self._room)
                else:
                    held.stand_in(row)

        return catch_up


class _Held:
    """The additions that one dict has yet to get.

    Most refused records never come to the statement, as when they are bad lines. So while the real
    function has one, this takes the dict's place on the instance, and settles if it is used.
    """

    def __init__(self, site: Site) -> None:
        #: The additions from the batch in hand, and the row that the real function has.
        self.waiting: Additions | None = None
        self._row: int | None = None
        self._site, self._dict = site, site.total
        self._totals: Totals | None = None

    def stand_in(self, row: int) -> None:
        """Take the dict's place, for the record of this row."""
        self._row, self._site.total = row, self

    def end_batch(self, room: int) -> None:
        """Add what is waiting to the sums, or else to the dict."""
        self._row, self._site.total = None, self._dict
        if not self.waiting:
            return
        *keys, amounts = self.waiting.operands.fields
        with suppress(Unsupported):
            require(self._totals or has_only_ints(self._dict), "floats, whose sums are rounded")
            self._totals = self._totals or Totals(accumulator_for("sum", int, is_fold=True))
            self._totals.add(Tuples(tuple(keys)) if keys[1:] else keys[0], amounts)
            self.waiting = None
            if self._totals.weight < room:
                return
        self.settle()

    def settle(self) -> Any:
        """Return the dict, in its place and with all that has come before the row in hand."""
        site, totals, self._totals = self._site, self._totals, None
        site.total, due = self._dict, []
        for keys, sums in totals.drain() if totals else ():
            others = keys.fields if len(site.are_borrowed) > 2 else (keys,)  # type: ignore[union-attr]
            due.append(Tuples((*others, sums)))
        if self.waiting:
            earlier, self.waiting = self.waiting.cut_at(self._row)
            due.append(earlier)
        for operands in due:
            for start in range(0, len(operands), _ROWS_AT_ONCE):
                some: Any = sliced(operands, start, start + _ROWS_AT_ONCE)
                deque(map(site.function, some.tolist()), 0)
        return self._dict

    # These are all that an addition does with its dict.

    def __getitem__(self, key: Any) -> Any:
        return self.settle()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.settle()[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.settle()

    def get(self, key: Any, default: Any) -> Any:
        return self.settle().get(key, default)
