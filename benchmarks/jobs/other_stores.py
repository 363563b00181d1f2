"""Count the sales of the stores that are not on a list: an anti join with a small table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.jobs.by_store import rows
from benchmarks.jobs.by_store import source as source

if TYPE_CHECKING:
    from daskmr import Job

CLOSED = dict.fromkeys(f"s{number}" for number in range(0, 2000, 2))


def loop(path: str) -> Pairs:
    from collections import Counter

    return Counter(row[2] for row in rows(path) if row[2] not in CLOSED).items()


def job() -> Job:
    from daskmr import Job, agg

    return Job().join(CLOSED, how="anti").fold(agg.count)
