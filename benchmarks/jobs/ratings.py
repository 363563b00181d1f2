"""The number of ratings of each movie."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from operator import add
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_RATINGS, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"SELECT movie, count(*) FROM {SQL_RATINGS} GROUP BY movie"


def loop(path: str) -> Pairs:
    counts: defaultdict[str, int] = defaultdict(int)
    for line in lines(path):
        _user, movie, _stars, _moment = line.split("\t")
        counts[movie] += 1
    return counts.items()


def mapper(path: str, line: str) -> Pairs:
    _user, movie, _stars, _moment = line.split("\t")
    yield movie, 1


def reducer(movie: str, counts: Iterable[int]) -> Pairs:
    yield movie, sum(counts)


combiner = reducer


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


class Methods:
    def mapper(self, _: None, line: str) -> Pairs:
        _user, movie, _stars, _moment = line.split("\t")
        yield movie, 1

    def reducer(self, movie: str, counts: Iterable[int]) -> Pairs:
        yield movie, sum(counts)

    combiner = reducer


def pipeline(steps: Any) -> None:
    from daskmr import emit

    def movies(line: str) -> None:
        _user, movie, _stars, _moment = line.split("\t")
        emit(movie, 1)

    def total(movie: str, counts: list[int]) -> int:
        return sum(counts)

    steps.map(movies)
    steps.combine(total)
    steps.reduce(total)


def bag(path: str) -> Bag:
    return bag_lines(path).map(lambda line: line.split("\t")[1]).frequencies()


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(lambda line: (line.split("\t")[1], 1)).reduceByKey(add)
