"""A ``map_batches`` step that reads its source as DataFrames and gives its pairs as columns."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Coded, Column, Tuples, from_values, repeated
from daskmr.columnar.numbers import widened
from daskmr.columnar.producing import Columns, Producer
from daskmr.columnar.tables import from_arrow
from daskmr.core.context import current
from daskmr.core.records import Batch, Pair
from daskmr.memory.batches import copied_pairs, weigh, with_weight
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import Copier
from daskmr.plan.steps import MapBatches
from daskmr.runtime import frames


@dataclass
class FrameProducer(Producer):
    """Calls the step's function once for each batch."""

    group_bytes = frames.FRAME_BYTES
    step: MapBatches

    def batch_size(self, memory: TaskMemory) -> int:
        return min(self.group_bytes, memory.share // 4)

    def load(self, batch: Batch) -> tuple[Any, int]:
        frame = batch.frame()
        if frame is None:
            raise Unsupported("records that are Python's already")
        return frame, self.group_bytes

    def produce(self, batches: list[Batch], data: list[Any]) -> list[Columns | list[Pair]]:
        [batch], [frame] = batches, data
        current().metrics.records_in += len(frame)
        if not len(frame):
            return []
        keys, values, rows = frames.call(self.step, frame, lambda: batch.place(0))
        if not rows:
            return []
        try:
            return [Columns(_column(keys, rows), _column(values, rows))]
        except Unsupported:
            # Rows may share an object, as they do after `explode`.
            copier = Copier()
            pairs = copied_pairs(frames.pairs_of(keys, values, rows), copier, sys.maxsize)
            return [with_weight(pairs, max(copier.weight, weigh(pairs)))]

    def fell_back(self, reason: str) -> None:
        """The function gets a frame either way, so there is nothing to report."""


def _column(part: Any, rows: int) -> Column:
    """Return a column whose ``tolist()`` equals that of ``part``."""
    if isinstance(part, tuple) and part:
        return Tuples(tuple(_column(field, rows) for field in part))
    if not isinstance(part, pd.Series):
        return repeated(part, rows)
    dtype = part.dtype
    if not isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "iufb":
        return widened(part.to_numpy())
    if pd.api.types.is_object_dtype(dtype):
        return from_values(part.tolist())
    if isinstance(dtype, pd.CategoricalDtype):
        return _column(pd.Series(dtype.categories), rows).take(part.cat.codes.to_numpy())
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        codes, moments = part.factorize()
        return Coded(codes, moments.tolist())
    require(dtype.kind in "iufbU" or isinstance(dtype, pd.StringDtype), f"values of {dtype}")
    try:
        return from_arrow(pa.array(part))
    except (pa.ArrowException, UnicodeError):
        raise Unsupported(f"values of {dtype}") from None
