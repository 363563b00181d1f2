"""Requests in each hour of the week. The job's own parsing takes most of the time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from operator import add
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

ENTRY = re.compile(r'(\S+) \S+ \S+ \[(?P<time>[^]]+)] "(\S+) (\S+) [^"]*" (\d{3}) (\d+)')


def hour(line: str) -> int:
    entry = ENTRY.match(line)
    if entry is None:
        raise ValueError("not a log entry")
    moment = datetime.strptime(entry["time"], "%d/%b/%Y:%H:%M:%S %z")
    return moment.weekday() * 24 + moment.hour


def loop(path: str) -> Pairs:
    return Counter(map(hour, lines(path))).items()


def mapper(path: str, line: str) -> Pairs:
    yield hour(line), 1


def reducer(key: int, counts: Iterable[int]) -> Pairs:
    yield key, sum(counts)


combiner = reducer


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


def bag(path: str) -> Bag:
    return bag_lines(path).map(hour).frequencies()


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(lambda line: (hour(line), 1)).reduceByKey(add)
