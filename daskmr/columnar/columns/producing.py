"""A batch of pairs as columns, and how it becomes rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from daskmr.columnar.columns.shapes import BATCH_PAIRS, Column, Tuples
from daskmr.core.records import Pair
from daskmr.memory.batches import part_of


class Columns(NamedTuple):
    """Pairs, in order."""

    keys: Column
    values: Column


def as_rows(batch: Columns | Iterable[Pair]) -> Iterator[Any]:
    """Yield the pairs of ``batch`` in lists that fit the CPU's cache. An iterator stays whole."""
    if isinstance(batch, Columns):
        yield from Tuples(batch).batches()
    elif isinstance(batch, list):
        yield from (part_of(batch, at, BATCH_PAIRS) for at in range(0, len(batch), BATCH_PAIRS))
    else:
        yield batch
