"""About how many distinct ids each store has. The loop counts them exactly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.jobs.by_store import rows
from benchmarks.jobs.by_store import source as source

if TYPE_CHECKING:
    from daskmr import Job

FLOATS, TOLERANCE = True, 0.02


def loop(path: str) -> Pairs:
    ids: dict[str, set[str]] = {}
    for row in rows(path):
        ids.setdefault(row[2], set()).add(row[0])
    return ((store, len(own)) for store, own in ids.items())


def job() -> Job:
    from daskmr import Job, agg

    return Job().fold(agg.approx_distinct.of("id"))
