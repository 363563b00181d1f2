"""The standard deviation of each store's prices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.jobs.by_store import rows
from benchmarks.jobs.by_store import source as source

if TYPE_CHECKING:
    from daskmr import Job

FLOATS = True


def loop(path: str) -> Pairs:
    import math

    prices: dict[str, list[float]] = {}
    for row in rows(path):
        prices.setdefault(row[2], []).append(float(row[5]))
    for store, own in prices.items():
        if len(own) > 1:
            mean = sum(own) / len(own)
            yield store, math.sqrt(sum([(price - mean) ** 2 for price in own]) / (len(own) - 1))


def job() -> Job:
    from daskmr import Job, agg

    return Job().fold(agg.stdev.of("price")).filter(lambda store, stdev: stdev >= 0)
