"""A batch of pairs as columns, and how it becomes rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar.columns import Column, Lists
from daskmr.core.records import Pair
from daskmr.memory.batches import part_of

_BATCH_PAIRS = 2000
_BATCH_ITEMS = 2**13


class Columns(NamedTuple):
    """Pairs, in order."""

    keys: Column
    values: Column


def as_rows(batch: Columns | Iterable[Pair]) -> Iterator[Any]:
    """Yield the pairs of ``batch`` in lists that fit the CPU's cache. An iterator stays whole."""
    if isinstance(batch, Columns):
        keys, values = batch
        cuts = {*range(0, len(keys), _BATCH_PAIRS), len(keys)}
        if isinstance(lists := getattr(values, "members", values), Lists):
            cuts.update(np.flatnonzero(np.diff(lists.lengths().cumsum() // _BATCH_ITEMS)) + 1)
        for start, stop in pairwise(sorted(cuts)):
            some = np.arange(start, stop)
            yield list(zip(keys.take(some).tolist(), values.take(some).tolist()))
    elif isinstance(batch, list):
        yield from (part_of(batch, at, _BATCH_PAIRS) for at in range(0, len(batch), _BATCH_PAIRS))
    else:
        yield batch
