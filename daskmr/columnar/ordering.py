"""Ordering pairs while they are columns, for ``top`` and ``sort``."""

from __future__ import annotations

import numpy as np

from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Tuples
from daskmr.columnar.producing import Columns
from daskmr.columnar.text import LOW_BYTES, Text
from daskmr.plan import Sort, Top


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


def nearly_sorted(pairs: Columns, step: Sort) -> Columns:
    """Order pairs, stably, by as many leading bits of their ranks as fit in a word with the row.

    The engine's own sort still has the last word, and is several times quicker on such a list.
    """
    words = _leading_bits(pairs[step.by == "value"])
    if words is None:
        return pairs
    words = words.max() - words if step.reverse else words - words.min()
    row_bits = len(words).bit_length()
    words >>= np.uint64(max(0, int(words.max()).bit_length() + row_bits - 64))
    words <<= np.uint64(row_bits)
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    rows = words.view(np.int64) & ((1 << row_bits) - 1)
    return Columns(pairs.keys.take(rows), pairs.values.take(rows))


def _leading_bits(ranks: Column) -> Array | None:
    """Return unsigned words that are equal for equal ranks, and never in the opposite order."""
    if isinstance(ranks, Tuples):
        return _leading_bits(ranks.fields[0])
    if isinstance(ranks, Text):
        words = ranks.buffer.words(ranks.starts) & LOW_BYTES.take(ranks.sizes, mode="clip")
        return words.byteswap()
    if not isinstance(ranks, np.ndarray) or np.isnan(ranks).any():
        return None
    if ranks.dtype == np.float64:
        bits = (ranks + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        ranks = bits ^ (bits >> 63 & (2**63 - 1))
    return ranks.astype(np.int64).view(np.uint64) ^ np.uint64(2**63)
