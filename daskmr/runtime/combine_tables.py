"""The tables in which rows are combined: a running sum, a count or a list for each key."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from sys import modules
from typing import Any

from daskmr.agg.sums import add_to, start_sum
from daskmr.core.equality import PLAIN_KEYS, groupable, original, originals
from daskmr.core.records import Pair
from daskmr.memory.batches import (
    ENTRY_BYTES,
    POINTER_BYTES,
    SHORT,
    plain_weight,
)
from daskmr.memory.copying import SCALARS, Copier, footprint
from daskmr.plan.steps import Step
from daskmr.runtime.calls import FAILURES, Locate, fail

_LONGEST_STRIDE = 4000


class CombineTable(ABC):
    """Takes each pair as it is yielded, and copies and weighs only what it keeps of it.

    Each kind has its own loop in ``add``, which is fast for a plain value whose key is already in
    the table. Any other pair goes to ``_add_new`` or ``_add_slowly``.
    """

    _ENTRY_BYTES = ENTRY_BYTES
    #: How many pairs to add before the table is looked at again.
    stride = _LONGEST_STRIDE

    def __init__(self, step: Step, limit: int, locate: Locate) -> None:
        self.entries: dict[Any, Any] = {}
        self._step = step
        self._locate = locate
        self._limit = limit
        #: The copier's running weight serves as the weight of the whole table.
        self._copier = Copier()

    @abstractmethod
    def add(self, pairs: Iterable[Pair]) -> Pair:
        """Add ``pairs``, or fewer if the table fills up. Return the last one."""

    @abstractmethod
    def _put(self, key: Any, value: Any) -> None:
        """Add any pair, whose key is ``groupable`` and a copy."""

    def _add_new(self, key: Any, value: Any, entry: Any) -> bool:
        """Do what ``_add_slowly`` does, but sooner if ``key`` is plain and starts an ``entry``."""
        if type(key) not in PLAIN_KEYS or key in self.entries:
            return self._add_slowly(key, value)
        self.entries[key] = entry
        size: int = key.__sizeof__()
        self._copier.weight += self._ENTRY_BYTES + size
        return self._copier.weight > self._limit

    def _add_slowly(self, key: Any, value: Any) -> bool:
        """Add a pair that the fast loop could not, and tell whether the table may be full."""
        copier = self._copier
        try:
            before = copier.weight
            slot = groupable(copier.copy(key))
            copier.weight = before if slot in self.entries else copier.weight + self._ENTRY_BYTES
            self._put(slot, value)
        except FAILURES as error:
            fail(self._step, error, (key, [value]), self._locate())
        return copier.weight > self._limit

    def note(self, length: int, value: Any) -> None:  # noqa: B027
        """Allow for the plain values of the last ``length`` pairs, taking ``value`` as typical."""

    def is_full(self) -> bool:
        return self._copier.weight > self._limit

    def take(self) -> Iterator[Pair]:
        entries, self.entries, self._copier.weight = self.entries, {}, 0
        return zip(originals(entries), entries.values())


class SumTable(CombineTable):
    """Keeps a running sum for each key, which is a third faster than collecting lists."""

    def add(self, pairs: Iterable[Pair]) -> Pair:
        # Local names make this hot loop quicker.
        totals, one, kind, real, whole = self.entries, 1, type, float, int
        copier, key, value = self._copier, None, None
        plain = bool, getattr(modules.get("decimal"), "Decimal", None)
        numpy = modules.get("numpy")
        array, double = getattr(numpy, "ndarray", None), getattr(numpy, "float64", None)
        for key, value in pairs:
            # Other numbers, such as NumPy's, need more care than `+` takes.
            if value is one or kind(value) is real or kind(value) is whole or kind(value) in plain:
                try:
                    totals[key] = totals[key] + value
                except Exception:
                    # This is `_add_new`, written out for jobs in which many keys are new.
                    if kind(key) in PLAIN_KEYS and key not in totals:
                        totals[key] = 0 + value
                        copier.weight += ENTRY_BYTES + key.__sizeof__()
                    else:
                        self._add_slowly(key, value)
                    if copier.weight > self._limit:
                        break
                continue
            # NumPy's 64-bit floats need no care either. A total of one shape keeps its weight.
            try:
                if kind(value) is double:
                    totals[key] = totals[key] + real(value)
                    continue
                if (
                    kind(value) is array
                    and kind(total := totals[key]) is array
                    and total.dtype.type is value.dtype.type is double
                    and total.shape == value.shape != ()
                ):
                    totals[key] = total + value
                    continue
            except Exception:
                pass  # The key is new, or else the slow way reports the error.
            if self._add_slowly(key, value):
                break
        return key, value

    def _put(self, key: Any, value: Any) -> None:
        totals, value = self.entries, self._copier.copy(value)
        totals[key] = add_to(totals[key], value) if key in totals else start_sum(value)

    def is_full(self) -> bool:
        # The running weight counts every value that was added. That is right for a sum of lists,
        # but too much for one of arrays, so the totals are weighed afresh before a flush.
        if super().is_full() and not SCALARS.issuperset(map(type, self.entries.values())):
            pairs = zip(map(original, self.entries), self.entries.values())
            self._copier.weight = sum(map(footprint, pairs))
            return self._copier.weight > self._limit // 2
        return super().is_full()


class CountTable(CombineTable):
    """Keeps the number of values of each key."""

    def add(self, pairs: Iterable[Pair]) -> Pair:
        counts = self.entries
        key = None
        for key, _ in pairs:
            try:
                counts[key] += 1
            except Exception:
                if self._add_new(key, 1, 1):
                    break
        return key, 1

    def _put(self, key: Any, value: Any) -> None:
        self.entries[key] = self.entries.get(key, 0) + 1


class ListTable(CombineTable):
    """Keeps a list of the values of each key."""

    _ENTRY_BYTES = 2 * ENTRY_BYTES
    stride = 1

    def add(self, pairs: Iterable[Pair]) -> Pair:
        lists, copier, kind, real, whole = self.entries, self._copier, type, float, int
        key = value = None
        for key, value in pairs:
            cls = kind(value)
            if (
                cls is real
                or cls is whole
                or (len(value) < SHORT if cls is str else cls in SCALARS)
            ):
                kept = value
            else:
                kept = copier.copy(value)
                if copier.weight > self._limit:
                    self._add_slowly(key, kept)
                    break
            try:
                lists[key].append(kept)
            except Exception:
                if self._add_new(key, kept, [kept]):
                    break
        return key, value

    def _put(self, key: Any, value: Any) -> None:
        self.entries.setdefault(key, []).append(value)

    def note(self, length: int, value: Any) -> None:
        each = POINTER_BYTES + plain_weight(value)
        self._copier.weight += length * each
        self.stride = max(1, min(self._limit // 8 // max(each, SHORT), _LONGEST_STRIDE))
