"""A reduce in which no two records share a key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import SQL_RECORDS

if TYPE_CHECKING:
    from daskmr import Job

from benchmarks.jobs.sort import mapper

MARKS = "sum(length(rest) - length(replace(rest, 'A', '')))"
SQL = f"SELECT key, {MARKS} FROM {SQL_RECORDS} GROUP BY key"


def count_marks(key: str, rests: Iterable[str]) -> Pairs:
    yield key, sum(rest.count("A") for rest in rests)


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper).reduce(count_marks)
