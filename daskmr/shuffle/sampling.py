"""Estimating the heaviest keys ahead of a combiner or a shuffle, before any reducer sees them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

from daskmr.core.equality import groupable
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import Pair
from daskmr.errors import shorten

# At first one pair in `_FIRST_GAP` is sampled. The gap grows by one for each `_THINNING` pairs.
_FIRST_GAP = 500
_THINNING = 500
_REPORTED = 10


class KeySample:
    """Samples a few keys, at random gaps so that no regular pattern in the data can fool it.

    It holds hashes, and the short names of keys that came up twice, so large keys cost nothing.
    """

    def __init__(self, metrics: TaskMetrics) -> None:
        self._metrics = metrics
        self._seen = 0
        self._next = _FIRST_GAP // 2
        # It has its own generator, since the user's code may count on the state of `random`.
        self._random = Random(metrics.partition).random
        self._values: Counter[int] = Counter()
        self._sightings: Counter[int] = Counter()
        self._names: dict[int, str] = {}

    def add(self, length: int, keys_at: Callable[[list[int]], Iterable[Any]]) -> None:
        """Take note of ``length`` more pairs. ``keys_at`` gives the keys at some indexes."""
        start, self._seen = self._seen, self._seen + length
        indexes, gaps = [], []
        while self._next < self._seen:
            indexes.append(self._next - start)
            gaps.append(_FIRST_GAP + self._next // _THINNING)
            self._next += round(gaps[-1] * (0.5 + self._random()))
        for key, values in zip(keys_at(indexes) if indexes else (), gaps):
            self._note(key, values)

    def add_columns(self, keys: Any) -> None:
        """Take note of pairs whose ``keys`` are a column."""
        import numpy as np

        self.add(len(keys), lambda rows: keys.take(np.array(rows)).tolist())

    def add_rows(self, pairs: list[Pair]) -> None:
        """Take note of ``pairs``."""
        self.add(len(pairs), lambda rows: [pairs[row][0] for row in rows])

    @property
    def room(self) -> int:
        """How many more pairs there are up to the next one to look at, counting that one."""
        return self._next - self._seen + 1

    def add_last(self, key: Any, length: int) -> None:
        """Take note of ``length`` pairs, no more than ``room``, the last of which has ``key``."""
        self.add(length, lambda indexes: [key])

    def _note(self, key: Any, values: int) -> None:
        try:
            slot = groupable(key)
            # Python gives -1 the hash of -2, and "" that of 0.
            mark = hash(str(slot) if type(slot) is int else slot)
        except Exception:
            # A key that cannot be grouped fails in the shuffle, with a better message.
            return
        self._values[mark] += values
        self._sightings[mark] += 1
        if self._sightings[mark] == 2:
            self._names[mark] = shorten(key)

    def finish(self) -> None:
        """Put the heaviest keys in the task's metrics."""
        self._metrics.sampled_pairs += self._seen
        self._metrics.sampled_keys += [
            (self._names[mark], values, self._sightings[mark])
            for mark, values in self._values.most_common(_REPORTED)
            if mark in self._names
        ]
