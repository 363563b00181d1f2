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

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.aggregates.accumulators import accumulator_for
from daskmr.columnar.aggregates.totals import Totals
from daskmr.columnar.columns import Tuples, from_values, sliced, stacked, type_of
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler.deferred import Additions, Deferred, has_only_ints
from daskmr.columnar.compiler.deferring import Site
from daskmr.columnar.kernels.numbers import INT_LIMIT, magnitude
from daskmr.core.records import Pair
from daskmr.plan.steps import Step
from daskmr.runtime.calls import FAILURES, fail
from daskmr.runtime.streams import PlaceOf

#: So many sums become Python's objects at a time.
_ROWS_AT_ONCE = 4096
#: About how many bytes of sums are settled in a second.
_BYTES_A_SECOND = 3e8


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

    @property
    def seconds(self) -> float:
        """About how long it would take to settle."""
        return sum(held.weight for held in self._held.values()) / _BYTES_A_SECOND

    def items_of(self, instance: object, name: str) -> tuple[Site, Columns]:
        """Return the site of one attribute, and the items that it is due. Settle the others."""
        total = vars(instance).get(name)
        for site in [site for site in self._held if site.total is not total]:
            self._held.pop(site).settle()
        require(len(self._held) == 1, "a dict with no sums")
        ((site, held),) = self._held.items()
        return site, held.items()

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

    @property
    def weight(self) -> int:
        """About how many bytes its sums take."""
        return self._totals.weight if self._totals else 0

    def items(self) -> Columns:
        """Return the items that the dict would have if this were settled, after the last batch."""
        totals, has_starts = self._totals, len(self._site.are_borrowed) > 2
        require(self.weight and has_only_ints(self._dict), "a dict with no sums of ints")
        assert totals
        drained: Any = totals.drain()[0]
        keys, sums = drained
        require(len(self._dict) <= len(keys), "a dict that has most of its sums already")
        if has_starts:
            keys, starts = keys.fields
            require(type_of(starts) is int and not starts.any(), "sums that do not start from 0")
        if not self._dict:
            return Columns(keys, sums)
        old_keys = from_values(list(self._dict))
        old_sums = np.fromiter(self._dict.values(), np.int64)
        require(magnitude(old_sums) + magnitude(sums) < INT_LIMIT, "an int beyond 64 bits")
        zeros = np.zeros_like(old_sums)
        rows = totals.rows_of(Tuples((old_keys, zeros)) if has_starts else old_keys)
        new = np.delete(np.arange(len(keys)), rows[rows >= 0])
        old_sums += np.where(rows < 0, 0, sums.take(rows))
        return Columns(stacked([old_keys, keys.take(new)]), np.append(old_sums, sums.take(new)))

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
