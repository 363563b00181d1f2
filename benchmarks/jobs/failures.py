"""Bytes sent for each page by the requests in a log that failed: a filter, then a sum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from operator import add, itemgetter
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_LINES, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"""SELECT fields[7], sum(fields[10]::int)
    FROM (SELECT string_split(line, ' ') AS fields FROM {SQL_LINES})
    WHERE fields[9]::int >= 400 GROUP BY 1"""


def loop(path: str) -> Pairs:
    sent: defaultdict[str, int] = defaultdict(int)
    for line in lines(path):
        fields = line.split()
        if int(fields[8]) >= 400:
            sent[fields[6]] += int(fields[9])
    return sent.items()


def mapper(path: str, line: str) -> Pairs:
    fields = line.split()
    if int(fields[8]) >= 400:
        yield fields[6], int(fields[9])


def reducer(page: str, sizes: Iterable[int]) -> Pairs:
    yield page, sum(sizes)


combiner = reducer


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


def bag(path: str) -> Bag:
    failed = bag_lines(path).map(str.split).filter(lambda fields: int(fields[8]) >= 400)
    return failed.foldby(itemgetter(6), lambda sent, fields: sent + int(fields[9]), 0, add, 0)


def spark(context: SparkContext, path: str) -> RDD:
    failed = spark_lines(context, path).map(str.split).filter(lambda fields: int(fields[8]) >= 400)
    return failed.map(lambda fields: (fields[6], int(fields[9]))).reduceByKey(add)
