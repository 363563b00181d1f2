"""When a combining table is flushed, and when pairs bypass it. Rows and columns share this policy.

A table collects pairs until it fills its share of the memory budget, and is then flushed. It is
also flushed early if nearly all of its first pairs have different keys. When a flush shows that
the table saved next to nothing, the pairs that follow bypass it. The keys further on may be
different, so it is tried again later. A trial of full length is costly, so each one that fails
makes the next wait ten times as long. A small table that fills before then does not.

Columns cross the shuffle far more cheaply than rows, so a table of them has to save more. What
costs time there is a new key. So it is judged after every batch, by the share of that batch's keys
that were new, and the larger it has grown, the smaller that share must be.
"""

from __future__ import annotations

from daskmr.memory.budget import TaskMemory

_LARGEST_TABLE_BYTES = 256 * 2**20
#: A table is judged once it has taken this many pairs.
_TRIAL_PAIRS = 100_000
#: A table saves too little if it gives more than this many pairs for each that it took.
_LEAST_SAVING = 0.97
#: The same for columns.
_LEAST_COLUMN_SAVING = 0.25
#: A table of columns with this many keys is given up if all that it still gets are new.
_CHEAP_KEYS = 40_000
#: For each pair that such a table took, at first this many bypass it.
_BACK_OFF = 10
_MOST_BACK_OFF = 10**6


class CombinePolicy:
    """Decides for one operator of one task."""

    def __init__(self, memory: TaskMemory, may_bypass: bool, in_columns: bool = False) -> None:
        #: The bytes that the table may take.
        self.limit = min(memory.share, _LARGEST_TABLE_BYTES)
        #: How many more pairs are to bypass the table. The operator counts this down.
        self.to_bypass = 0
        self._may_bypass = may_bypass
        self._least_saving = _LEAST_COLUMN_SAVING if in_columns else _LEAST_SAVING
        self._taken = 0
        self._back_off = _BACK_OFF

    @property
    def is_on_trial(self) -> bool:
        """Whether the table has taken too few pairs to be judged."""
        return self._taken < _TRIAL_PAIRS

    def saves_little(self, given: int) -> bool:
        """Tell whether it is no use to turn the pairs in the table into ``given`` pairs."""
        return self._may_bypass and given > self._least_saving * self._taken

    def must_flush(self, added: int, keys: int, is_full: bool, fresh: int | None = None) -> bool:
        """Count ``added`` more pairs in a table of so many ``keys``, and tell whether to flush.

        For a table of columns, ``fresh`` says how many of those keys are new.
        """
        self._taken += added
        fails = not self.is_on_trial if fresh is None else (fresh / added) ** 2 * keys > _CHEAP_KEYS
        return is_full or (fails and self.saves_little(keys))

    def flushed(self, given: int) -> None:
        """Note that the table has been emptied, and gave so many pairs."""
        if self.saves_little(given):
            self.to_bypass = self._back_off * self._taken
            if not self.is_on_trial or given > _CHEAP_KEYS:
                self._back_off = min(self._back_off * _BACK_OFF, _MOST_BACK_OFF)
        else:
            self._back_off = _BACK_OFF
        self._taken = 0
