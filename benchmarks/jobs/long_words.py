"""Count the words of more than six letters, in lower case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from operator import add
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_WORDS, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"SELECT lower(word), count(*) FROM {SQL_WORDS} WHERE length(word) > 6 GROUP BY 1"


def _long(line: str) -> list[str]:
    return [word for word in line.lower().split() if len(word) > 6]


def loop(path: str) -> Pairs:
    counts: defaultdict[str, int] = defaultdict(int)
    for line in lines(path):
        for word in line.lower().split():
            if len(word) > 6:
                counts[word] += 1
    return counts.items()


def mapper(path: str, line: str) -> Pairs:
    for word in line.lower().split():
        if len(word) > 6:
            yield word, 1


def reducer(word: str, counts: Iterable[int]) -> Pairs:
    yield word, sum(counts)


combiner = reducer


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.count)


def bag(path: str) -> Bag:
    return bag_lines(path).map(_long).flatten().frequencies()


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).flatMap(_long).map(lambda word: (word, 1)).reduceByKey(add)
