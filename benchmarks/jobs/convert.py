"""Split each record and write it out again, so that the writer takes most of the time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

if TYPE_CHECKING:
    from daskmr import Job

from benchmarks.jobs.sort import mapper

ORDERED = True


def loop(path: str) -> Pairs:
    return ((line[:10], line[11:-1]) for line in lines(path))


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper)
