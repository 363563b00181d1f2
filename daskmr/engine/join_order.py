"""Whether a join keeps the order of its input.

It does if its other source is small. Later steps may depend on that order, so "small" must mean
the same under all settings. The bytes of the blocks that hold a list or a Result will not do: they
vary with the budget and the partitions. So such a source is measured by its pairs alone.

An outer join never keeps that order, nor does one with a Dask collection under ``to_bag``.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from daskmr.core.records import Source
from daskmr.memory.blocks import HEAD_LENGTH
from daskmr.plan.sizing import LOOKUP_BYTES

#: What each pickle takes beyond its contents: a header, a frame and a stop.
_OVERHEAD = 12
_LEAST_BYTES = 4
_FIELD_NAME_LENGTH = 32


class _Measurer(pickle.Pickler):
    """Pickles equal values to equal lengths, whichever of their parts are the same object."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.fast = True
        self._names: set[str] = set()

    def persistent_id(self, obj: Any) -> int | None:
        """Leave out what a block holds only once: classes, functions and the names of fields."""
        if type(obj) is str and len(obj) <= _FIELD_NAME_LENGTH:
            is_repeated = obj in self._names
            self._names.add(obj)
            return 0 if is_repeated else None
        return 0 if callable(obj) else None


def _fits(records: Iterable[Any], count: int) -> bool:
    """Tell whether ``count`` records that are like the first few would be small."""
    if count * _LEAST_BYTES > LOOKUP_BYTES:
        return False
    file, sample = io.BytesIO(), min(count, HEAD_LENGTH)
    measurer = _Measurer(file)
    for number, record in enumerate(islice(records, sample), 1):
        # A record that holds itself, or that only cloudpickle can take, counts as small.
        with suppress(Exception):
            measurer.dump(record)
        if (file.tell() - number * _OVERHEAD) * count > LOOKUP_BYTES * sample:
            return False
    return True


def is_small(other: Source) -> bool:
    """Tell whether a join with ``other`` keeps the order of its input."""
    size = 0
    for source in other.sources():
        if not (isinstance(source, Sized) and isinstance(source, Iterable)):
            size += source.size()
        elif not _fits(source, len(source)):  # It is a list or a Result.
            return False
    return size <= LOOKUP_BYTES
