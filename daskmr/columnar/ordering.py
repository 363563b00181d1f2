"""Ordering pairs while they are columns, for ``top`` and ``sort``."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Tuples, packed
from daskmr.columnar.grouping import row_weight
from daskmr.columnar.producing import Columns
from daskmr.columnar.text import LOW_BYTES, Text
from daskmr.plan.steps import Sort, Top
from daskmr.shuffle.sorting import SortedRun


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
        row_weight(both),
        lambda some: ranks.take(rows[some]).tolist(),
        lambda some: pickle.dumps(packed(both.take(rows[some])), 5),
    )


def _has_total_order(ranks: Column) -> bool:
    if isinstance(ranks, Tuples):
        return all(map(_has_total_order, ranks.fields))
    return isinstance(ranks, Text) or (isinstance(ranks, np.ndarray) and not np.isnan(ranks).any())


def _sorted_rows(ranks: Column, reverse: bool) -> Array:
    """Return the rows in order of their ranks, with equal ones in their own order.

    Sorting words is far quicker than ``argsort``. So each row becomes one word, with as many of its
    rank's leading bits as fit above its number. Python then sorts the rows whose bits are the same.
    """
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
