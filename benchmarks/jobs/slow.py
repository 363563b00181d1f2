"""Sixteen records that take a quarter of a second each: few records must still use every core."""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING

from benchmarks.jobs import Bag, Pairs

if TYPE_CHECKING:
    from daskmr import Job


def parity(number: int) -> int:
    time.sleep(0.25)
    return number % 2


def source(path: str) -> list[int]:
    return list(range(16))


def loop(path: str) -> Pairs:
    return Counter(map(parity, source(path))).items()


def mapper(index: int, number: int) -> Pairs:
    yield parity(number), 1


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


def bag(path: str) -> Bag:
    import dask.bag

    return dask.bag.from_sequence(source(path)).map(parity).frequencies()
