"""A reducer that measures a spilled group where it runs."""

import time
from itertools import pairwise


def time_indexing(key, values):
    """Yield whether indexing and iterating agree, and the ratio of their times."""
    assert not isinstance(values, list)
    start = time.thread_time()
    by_iterating = [b - a for a, b in pairwise(values)]
    middle = time.thread_time()
    by_indexing = [values[i] - values[i - 1] for i in range(1, len(values))]
    yield by_indexing == by_iterating, (time.thread_time() - middle) / (middle - start + 0.02)
