"""Each store with each country that it has sold to: few distinct pairs among many."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.jobs.by_store import rows
from benchmarks.jobs.by_store import source as source

if TYPE_CHECKING:
    from daskmr import Job


def loop(path: str) -> Pairs:
    return {(row[2], row[3]) for row in rows(path)}


def job() -> Job:
    from daskmr import Job

    return Job().map(lambda store, sale: [(store, sale["country"])]).distinct()
