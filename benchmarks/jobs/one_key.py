"""A reduce in which every record has the same key."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import SQL_RECORDS

if TYPE_CHECKING:
    from daskmr import Job

from benchmarks.jobs.distinct import MARKS, count_marks

SQL = f"SELECT 'all', {MARKS} FROM {SQL_RECORDS}"


def to_one_key(path: str, line: str) -> Pairs:
    yield "all", line[11:]


def job() -> Job:
    from daskmr import Job

    return Job().map(to_one_key).reduce(count_marks)
