"""Broadcasting the small left side of a join, so that the right side shuffles only what can match.

What is broadcast is the hashes of the left keys. The pairs that are left then go through the usual
hash join, which settles the matches and keeps the order of keys that the job would otherwise have.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

from daskmr.core.equality import BadKey, groupables
from daskmr.memory.batches import weigh, with_weight
from daskmr.memory.blocks import fit_to_travel
from daskmr.memory.budget import TaskMemory
from daskmr.runtime.streams import Stream, length_of
from daskmr.shuffle.buckets import frames
from daskmr.shuffle.hashing import stable_hashes
from daskmr.shuffle.segments import Segment, blocks_of

#: After a batch in which most pairs may match, this many pass without being looked at.
_UNTRIED_BATCHES = 15
#: Columns look up only so many bits of a hash, in a table that stays in the CPU's cache.
_TABLE_BITS = 22


class _Filter:
    def __init__(self, left: Sequence[Segment]) -> None:
        self._hashes: set[int] = set()
        for pairs, _ in frames(blocks_of(left)):
            self._hashes.update(stable_hashes([key for key, _ in pairs]))

    @cached_property
    def _table(self) -> Any:
        import numpy as np

        table = np.zeros(2**_TABLE_BITS, bool)
        table[np.fromiter(self._hashes, np.int64) % len(table)] = True
        return table

    def kept(self, batch: Any) -> Any:
        """Return the pairs of a list, or of columns, that may match."""
        if isinstance(batch, list):
            with suppress(BadKey):  # The shuffle will name it.
                hashes = stable_hashes(groupables([key for key, _ in fit_to_travel(batch)]))
                kept = list(compress(batch, map(self._hashes.__contains__, hashes)))
                return with_weight(kept, weigh(batch) * len(kept) // len(batch))
            return batch
        from daskmr.columnar.comparing.hashing import column_hashes

        [rows] = self._table.take(column_hashes(batch.keys) % len(self._table)).nonzero()
        return batch._make(column.take(rows) for column in batch)


def may_match(stream: Stream, left: Sequence[Segment], memory: TaskMemory) -> Stream:
    """Leave out pairs of ``stream`` whose keys the buckets of the ``left`` side cannot have."""

    def batches() -> Iterator[Any]:
        # The first batch passes whole, so that a join with no match can say what its keys were.
        wanted, untried = _Filter(left), 1
        for batch in filter(length_of, stream.kept(memory.budget)):
            if (untried := untried - 1) < 0:
                before, batch = length_of(batch), wanted.kept(batch)
                memory.metrics.tallies["pairs that could not match"] += before - length_of(batch)
                untried = _UNTRIED_BATCHES if 4 * length_of(batch) > 3 * before else 0
            yield from filter(length_of, [batch])

    return Stream(batches(), stream.locate, has_columns=stream.has_columns)
