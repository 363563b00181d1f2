"""The stable hashes of a column of keys."""

from __future__ import annotations

from functools import cache

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column
from daskmr.columnar.text import Text
from daskmr.shuffle.hashing import plain_hashes, stable_hash

#: Longer strings are quicker to hash one by one.
_LONGEST = 32


@cache
def _tables() -> tuple[Array, Array]:
    """Return the hashes of runs of zeros, and what each byte changes at each distance from the end.

    A string's hash is the CRC of its bytes, which is the exclusive or of those.
    """
    zeros = np.array([stable_hash(bytes(size)) for size in range(_LONGEST + 1)], np.uint32)
    singles = [[stable_hash(bytes([b]) + bytes(n)) for b in range(256)] for n in range(_LONGEST)]
    return zeros, np.array(singles, np.uint32) ^ zeros[1:, None]


def column_hashes(keys: Column) -> Array:
    """Return ``stable_hash`` of each row, or raise ``Unsupported``."""
    if isinstance(keys, Text) and keys.buffer.size and keys.sizes.max() <= _LONGEST:
        zeros, changes = _tables()
        hashes, sizes = zeros.take(keys.sizes), keys.sizes.astype(np.uint8)
        for distance in range(sizes.max()):
            found = keys.buffer.bytes.take(keys.ends - (distance + 1), mode="clip")
            hashes ^= changes[distance].take(found * (sizes > distance))
        return hashes
    listed = plain_hashes(keys.tolist())
    if listed is None:
        raise Unsupported("keys that are hashed one by one")
    return np.fromiter(listed, np.uint32, len(listed))
