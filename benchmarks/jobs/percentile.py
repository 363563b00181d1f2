"""The 90th percentile of each store's prices. The loop finds it exactly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.jobs.by_store import rows
from benchmarks.jobs.by_store import source as source

if TYPE_CHECKING:
    from daskmr import Job

FLOATS, TOLERANCE = True, 0.01


def loop(path: str) -> Pairs:
    prices: dict[str, list[float]] = {}
    for row in rows(path):
        prices.setdefault(row[2], []).append(float(row[5]))
    return ((store, sorted(own)[(9 * len(own) - 1) // 10]) for store, own in prices.items())


def job() -> Job:
    from daskmr import Job, agg

    quantiles = Job().fold(agg.quantiles(0.9).of("price"))
    return quantiles.map(lambda store, found: [(store, found[0])])
