"""Ordering pairs while they are columns, for ``top`` and ``sort``."""

from __future__ import annotations

import numpy as np

from daskmr.columnar.producing import Columns
from daskmr.plan import Top


def candidates(pairs: Columns, step: Top) -> Columns:
    """Return the pairs that ``step`` could keep, in their order."""
    ranks = None if callable(step.by) else pairs[step.by == "value"]
    if not isinstance(ranks, np.ndarray) or not 0 < step.n < len(ranks) or np.isnan(ranks).any():
        return pairs
    least = np.partition(ranks, -step.n)[-step.n]
    chosen = ranks > least
    chosen[np.flatnonzero(ranks == least)[: step.n - np.count_nonzero(chosen)]] = True
    rows = np.flatnonzero(chosen)
    return Columns(pairs.keys.take(rows), pairs.values.take(rows))
