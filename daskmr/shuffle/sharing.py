"""One bucket of a join, shared by several tasks because it has a hot key.

Each of them groups the whole bucket, and makes only a consecutive part of its pairs. So the pairs
come in the same order as from one task. A cut within a key falls between two of its left values
or, if it has at most one, between two of its right values.

The parts are measured in input pairs. Those of a key that the join drops for want of a left value
do not count. A sender may leave out any number of them, and so another number if it runs again.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from daskmr.plan.steps import FILTERING_JOINS
from daskmr.shuffle.segments import Segment


def _pairs_made(how: str, rights: int) -> int:
    """Return how many pairs a left value gives if its key has so many right values."""
    if how in FILTERING_JOINS:
        return int(bool(rights) == (how == "semi"))
    return rights if how == "inner" else max(rights, 1)


class Share:
    """One task's part of the bucket in ``segments``."""

    def __init__(self, segments: Sequence[Segment], how: str) -> None:
        total = sum(block.length for segment in segments for block in segment.blocks)
        #: The part's bounds, counted from the first input pair that ``cut`` has not been told of.
        self._start, self._stop = segments[0].share or (0, total)
        #: How many of the bucket's input pairs are for other tasks.
        self.others = total - len(range(total)[self._start : self._stop])
        self._how = how

    def cut(self, lefts: Sequence[int], rights: Sequence[int]) -> tuple[int, int]:
        """Take the bucket's next keys, as each side's number of values for them.

        Return the start and the stop of this task's part of the pairs that those keys give.
        """
        # An outer join gives one missing value for a key that the left side lacks.
        least_left = int(self._how == "outer")
        sizes = [(max(a, least_left), _pairs_made(self._how, b)) for a, b in zip(lefts, rights)]
        inputs = [0, *accumulate(a + b if a or least_left else 0 for a, b in zip(lefts, rights))]
        outputs = [0, *accumulate(left * right for left, right in sizes)]

        def output_at(place: int) -> int:
            key = bisect_right(inputs, max(0, place)) - 1
            if key == len(sizes) or outputs[key] == outputs[key + 1]:
                return outputs[key]
            left, right = sizes[key]
            steps, each = (left, right) if left > 1 else (right, 1)
            done = (max(0, place) - inputs[key]) * steps // (inputs[key + 1] - inputs[key])
            return outputs[key] + done * each

        found = output_at(self._start), output_at(self._stop)
        self._start, self._stop = self._start - inputs[-1], self._stop - inputs[-1]
        return found
