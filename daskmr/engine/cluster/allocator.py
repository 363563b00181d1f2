"""The C library's allocator on a worker.

Dask judges a worker by its resident memory, so its nanny tells glibc to give freed memory back at
once. Every array of a batch then has its pages mapped and faulted in anew, which nearly doubles the
time of a job in columns. So memory is reused while a task runs, and given back when it ends.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
#: The first is glibc's threshold for mapping a block, and the second the most that it grows to.
_LEAST_MAPPED, _MOST_REUSED = 2**17, 2**25


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let glibc keep freed memory while the block runs, as it does in any other process."""
    setting = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if _LIBC is None or not hasattr(_LIBC, "malloc_trim") or not setting.isdecimal():
        yield
        return
    _LIBC.mallopt(_M_MMAP_THRESHOLD, _MOST_REUSED)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_REUSED)
    try:
        yield
    finally:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LEAST_MAPPED)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, int(setting))
        _LIBC.malloc_trim(0)
