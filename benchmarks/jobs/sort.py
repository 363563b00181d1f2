"""Sort 100-byte records by their ten-byte key."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import RDD, Pairs, SparkContext
from benchmarks.reading import SQL_RECORDS, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

ORDERED = TEXT = True
SQL = f"SELECT key, rest FROM {SQL_RECORDS} ORDER BY key"


def loop(path: str) -> Pairs:
    pairs = [(line[:10], line[11:-1]) for line in lines(path)]
    pairs.sort(key=itemgetter(0))
    return pairs


def mapper(path: str, line: str) -> Pairs:
    yield line[:10], line[11:]


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper).sort()


class Methods:
    def mapper(self, _: None, line: str) -> Pairs:
        yield line[:10], line[11:]

    def reducer(self, key: str, rests: Iterable[str]) -> Pairs:
        for rest in rests:
            yield key, rest


def pipeline(steps: Any) -> None:
    from daskmr import emit

    def split(line: str) -> None:
        emit(line[:10], line[11:])

    steps.map(split)


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(lambda line: (line[:10], line[11:])).sortByKey()
