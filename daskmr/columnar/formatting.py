"""Ints as text."""

from __future__ import annotations

from functools import cache

import numpy as np

from daskmr.columnar import require_rows
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.text import Text


@cache
def _groups() -> Array:
    """Return the four digits of each number below 10,000, as the bytes of one word."""
    places: Array = np.arange(10_000)[:, None] // np.array([1000, 100, 10, 1]) % 10
    return (places + ord("0")).astype(np.uint8).view(np.uint32).ravel()


def digits(numbers: Array, width: int = 1) -> Text:
    """Return ``format(row, f"0{width}d")``."""
    require_rows(numbers != -(2**63), "an int beyond 64 bits")
    is_negative, rest = numbers < 0, np.abs(numbers)
    longest = len(str(rest.max()))
    sizes = 1 + is_negative.astype(np.intp)
    for power in range(1, longest):
        sizes += rest >= 10**power
    sizes = np.maximum(sizes, width)
    # Each row gets some groups of four digits, of which it uses the last ones.
    words = np.empty((len(numbers), (int(sizes.max()) + 3) // 4), np.uint32)
    for group in reversed(range(words.shape[1])):
        higher = rest // 10_000
        words[:, group], rest = _groups().take(rest - higher * 10_000), higher
    data = words.view(np.uint8).ravel()
    ends = np.arange(1, len(numbers) + 1) * (4 * words.shape[1])
    starts = ends - sizes
    data[starts[is_negative]] = ord("-")
    return Text(Buffer(data.tobytes()), starts, ends)
