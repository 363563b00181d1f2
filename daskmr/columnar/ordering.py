"""Ordering pairs while they are columns, for ``top``, ``sort`` and a hash shuffle."""

from __future__ import annotations

import pickle
from functools import cache
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Tuples, nbytes, packed, packed_flat
from daskmr.columnar.producing import Columns
from daskmr.columnar.text import LOW_BYTES, Text
from daskmr.memory.batches import weigh
from daskmr.plan.steps import Sort, Top
from daskmr.shuffle.buckets import HashedRun
from daskmr.shuffle.hashing import plain_hashes, stable_hash
from daskmr.shuffle.sorting import SortedRun

#: This many keys stay in the CPU's cache while they are hashed.
_HASHED_AT_ONCE = 8192
#: Strings of more bytes than this are quicker to hash one by one.
_LONGEST = 32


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
    # Each word has a hash in its high half and a row in its low half, so a plain sort is stable.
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


@cache
def _crc_tables() -> tuple[Array, Array]:
    """Return the hashes of runs of zeros, and what each byte changes at each distance from the end.

    A string's hash is the CRC of its bytes, which is the exclusive or of those.
    """
    zeros = np.array([stable_hash(bytes(size)) for size in range(_LONGEST + 1)], np.uint32)
    singles = [[stable_hash(bytes([b]) + bytes(n)) for b in range(256)] for n in range(_LONGEST)]
    return zeros, np.array(singles, np.uint32) ^ zeros[1:, None]


def column_hashes(keys: Column) -> Array:
    """Return ``stable_hash`` of each row, or raise ``Unsupported``."""
    if isinstance(keys, Text) and keys.buffer.size and keys.sizes.max() <= _LONGEST:
        zeros, changes = _crc_tables()
        hashes, sizes = zeros.take(keys.sizes), keys.sizes.astype(np.uint8)
        for distance in range(sizes.max()):
            found = keys.buffer.bytes.take(keys.ends - (distance + 1), mode="clip")
            hashes ^= changes[distance].take(found * (sizes > distance))
        return hashes
    listed = plain_hashes(keys.tolist())
    if listed is None:
        raise Unsupported("keys that are hashed one by one")
    return np.fromiter(listed, np.uint32, len(listed))


def _weight(pairs: Columns) -> int:
    both = Tuples(tuple(pairs))
    sample = both.take(np.arange(0, len(both), len(both) // 8 | 1)).tolist()
    # The median ignores a huge row in the sample. The columns' own bytes account for such rows.
    weights = sorted(weigh([row]) for row in sample)
    return max(weights[len(weights) // 2] * len(both), nbytes(both))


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
