"""Calling a ``map_batches`` function on a DataFrame, and reading the columns that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any

from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.memory.batches import weigh
from daskmr.plan.steps import MapBatches
from daskmr.runtime.calls import FAILURES, NotAPair, failure

if TYPE_CHECKING:
    import pandas as pd

#: About the bytes of records in a frame. Each pandas operation has a high fixed cost.
FRAME_BYTES = 8 * 2**20


def call(step: MapBatches, frame: pd.DataFrame, place: Any = None) -> tuple[Any, Any, int]:
    """Return the keys, the values and their number. ``place()`` names the frame's first record.

    Keys and values are each a Series, a scalar, or a tuple of those. A gap is ``None``.
    """
    rows = len(frame)
    try:
        result = step.fn(frame)
        if result is None:
            return None, None, 0
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise NotAPair(
                f"it must return (keys, values), but gave the {type(result).__name__} "
                f"{shorten(result)}; try: return frame['name'], frame['amount']"
            )
        lengths: set[int] = set()
        keys, values = (_as_series(part, lengths) for part in result)
        if len(lengths) > 1:
            raise NotAPair(f"its columns must have one length, but have {sorted(lengths)} rows")
    except FAILURES as error:
        first = place and place()
        located = failure(step, error, place=first and f"the {rows:,} records from {first}")
        raise located from located.__cause__
    return keys, values, lengths.pop() if lengths else rows


def _as_series(part: Any, lengths: set[int]) -> Any:
    import pandas as pd

    from daskmr.io.series import as_values, has_gaps, with_none

    if isinstance(part, pd.DataFrame):
        lengths.add(len(part))
        part = tuple(column for _, column in part.items())
    if isinstance(part, tuple):
        return tuple(_as_series(field, lengths) for field in part)
    if not pd.api.types.is_list_like(part, allow_sets=False) or isinstance(part, Mapping):
        return part.item() if type(part).__module__ == "numpy" else part
    if isinstance(part, pd.MultiIndex):
        return _as_series(part.to_frame(index=False, allow_duplicates=True), lengths)
    if not hasattr(part, "dtype"):
        # A list keeps its objects as they are: pandas would turn 1 beside 2.5 into 1.0.
        series = pd.Series(with_none(part), dtype=object)
    elif has_gaps(series := pd.Series(part, copy=False)):
        series = pd.Series(as_values(series), dtype=object)
    lengths.add(len(series))
    return series


def _objects(part: Any, rows: int) -> Iterable[Any]:
    import pandas as pd

    if isinstance(part, tuple) and part:
        return zip(*(_objects(field, rows) for field in part))
    return part.tolist() if isinstance(part, pd.Series) else repeat(part, rows)


def pairs_of(keys: Any, values: Any, rows: int) -> Iterator[Pair]:
    """Return what ``call`` gave as pairs of Python objects."""
    return zip(_objects(keys, rows), _objects(values, rows))


def map_batches(step: MapBatches, batches: Iterable[list[Pair]], budget: int) -> Iterator[Pair]:
    """Do ``step`` on pairs that came from other steps. Their keys are the frames' index."""

    def mapped(held: list[Pair]) -> Iterator[Pair]:
        from daskmr.io.series import frame_of

        keys, records = map(list, zip(*held))
        return pairs_of(*call(step, frame_of(records, keys)))

    held: list[Pair] = []
    weight = 0
    for batch in batches:
        held += batch
        weight += weigh(batch)
        if weight > min(4 * FRAME_BYTES, budget // 8):
            yield from mapped(held)
            held, weight = [], 0
    if held:
        yield from mapped(held)
