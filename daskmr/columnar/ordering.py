"""Ordering pairs while they are columns, for ``top``, ``sort`` and a hash shuffle."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Tuples, nbytes, packed, packed_flat
from daskmr.columnar.hashing import column_hashes
from daskmr.columnar.producing import Columns
from daskmr.columnar.text import LOW_BYTES, Text
from daskmr.memory.batches import weigh
from daskmr.plan.steps import Sort, Top
from daskmr.shuffle.buckets import HashedRun
from daskmr.shuffle.sorting import SortedRun

# Few enough to stay in the CPU's cache.
_HASHED_AT_ONCE = 8192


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


def sorted_run(pairs: Columns, step: Sort) -> SortedRun:
    """Sort ``pairs`` as the row path would, or raise ``Unsupported``."""
    ranks, both = pairs[step.by == "value"], Tuples(tuple(pairs))
    require(_has_total_order(ranks), "ranks that may have no order")
    rows = _sorted_rows(ranks, step.reverse)
    return SortedRun(
        len(rows),
        _weight(pairs),
        lambda some: ranks.take(rows[some]).tolist(),
        lambda some: pickle.dumps(packed(both.take(rows[some])), 5),
    )


def hashed_run(pairs: Columns) -> HashedRun:
    """Order ``pairs``, stably, by their keys' hashes, or raise ``Unsupported``."""
    keys, values = pairs
    words = np.arange(len(keys), dtype=np.uint64)
    for start in range(0, len(keys), _HASHED_AT_ONCE):
        some = words[start : start + _HASHED_AT_ONCE]
        some |= column_hashes(keys.take(some.view(np.int64))).astype(np.uint64) << np.uint64(32)
    words.sort()
    rows = (words & np.uint64(2**32 - 1)).view(np.int64)
    return HashedRun(
        (words >> np.uint64(32)).data,
        _weight(pairs),
        lambda some: pickle.dumps(packed_flat(keys.take(rows[some]), values.take(rows[some])), 5),
    )


def _weight(pairs: Columns) -> int:
    both = Tuples(tuple(pairs))
    sample = both.take(np.arange(0, len(both), len(both) // 8 | 1)).tolist()
    # The columns' bytes allow for a few huge rows, of which the sample must not make too much.
    weights = sorted(weigh([row]) for row in sample)
    return max(weights[len(weights) // 2] * len(both), nbytes(both))


def _has_total_order(ranks: Column) -> bool:
    if isinstance(ranks, Tuples):
        return all(map(_has_total_order, ranks.fields))
    return isinstance(ranks, Text) or (isinstance(ranks, np.ndarray) and not np.isnan(ranks).any())


def _sorted_rows(ranks: Column, reverse: bool) -> Array:
    """Sort by as many leading bits as fit in a word with the row, and let Python settle ties."""
    words = _leading_bits(ranks)
    words = words.max() - words if reverse else words - words.min()
    row_bits = len(words).bit_length()
    dropped = max(0, int(words.max()).bit_length() + row_bits - 64)
    words >>= np.uint64(dropped)
    words <<= np.uint64(row_bits)
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    rows: Array = words.view(np.int64) & ((1 << row_bits) - 1)
    if dropped or not isinstance(ranks, np.ndarray):
        words >>= np.uint64(row_bits)
        ties = np.concatenate(([False], words[1:] == words[:-1], [False]))
        tied = np.flatnonzero(ties[1:] | ties[:-1])
        unsettled = rows.take(tied)
        listed: list[Any] = ranks.take(unsettled).tolist()
        rows[tied] = unsettled[sorted(range(len(tied)), key=listed.__getitem__, reverse=reverse)]
    return rows


def _leading_bits(ranks: Any) -> Array:
    """Return unsigned words that are equal for equal ranks, and never in the opposite order."""
    if isinstance(ranks, Tuples):
        return _leading_bits(ranks.fields[0])
    if isinstance(ranks, Text):
        words = ranks.buffer.words(ranks.starts) & LOW_BYTES.take(ranks.sizes, mode="clip")
        return words.byteswap()
    if ranks.dtype == np.float64:
        bits = (ranks + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        ranks = bits ^ (bits >> 63 & (2**63 - 1))
    unsigned: Array = ranks.astype(np.int64).view(np.uint64) ^ np.uint64(2**63)
    return unsigned
