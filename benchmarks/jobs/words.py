"""Word count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import add
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_WORDS, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"SELECT word, count(*) FROM {SQL_WORDS} GROUP BY word"


def loop(path: str) -> Pairs:
    counts: Counter[str] = Counter()
    for line in lines(path):
        counts.update(line.split())
    return counts.items()


def mapper(path: str, line: str) -> Pairs:
    for word in line.split():
        yield word, 1


def reducer(word: str, counts: Iterable[int]) -> Pairs:
    yield word, sum(counts)


combiner = reducer


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


class Methods:
    def mapper(self, _: None, line: str) -> Pairs:
        for word in line.split():
            yield word, 1

    def reducer(self, word: str, counts: Iterable[int]) -> Pairs:
        yield word, sum(counts)

    combiner = reducer


def pipeline(steps: Any) -> None:
    from daskmr import emit

    def words(line: str) -> None:
        for word in line.split():
            emit(word, 1)

    def total(word: str, counts: list[int]) -> int:
        return sum(counts)

    steps.map(words)
    steps.combine(total)
    steps.reduce(total)


def bag(path: str) -> Bag:
    return bag_lines(path).map(str.split).flatten().frequencies()


def spark(context: SparkContext, path: str) -> RDD:
    return (
        spark_lines(context, path).flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add)
    )
