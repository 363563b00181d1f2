"""The longest time between two ratings of each user. No combiner can shrink it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from operator import iadd, itemgetter
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_RATINGS, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"""SELECT viewer, coalesce(max(gap), 0) FROM (
    SELECT viewer, moment - lag(moment) OVER (PARTITION BY viewer ORDER BY moment) AS gap
    FROM {SQL_RATINGS}) GROUP BY viewer"""


def parse(line: str) -> tuple[str, int]:
    user, _movie, _stars, moment = line.split("\t")
    return user, int(moment)


def longest(moments: Iterable[int]) -> int:
    return max((later - earlier for earlier, later in pairwise(sorted(moments))), default=0)


def loop(path: str) -> Pairs:
    moments = defaultdict(list)
    for line in lines(path):
        user, _movie, _stars, moment = line.split("\t")
        moments[user].append(int(moment))
    return ((user, longest(own)) for user, own in moments.items())


def mapper(path: str, line: str) -> Pairs:
    user, _movie, _stars, moment = line.split("\t")
    yield user, int(moment)


def reducer(user: str, moments: Iterable[int]) -> Pairs:
    yield user, longest(moments)


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper).reduce(reducer)


class Methods:
    def mapper(self, _: None, line: str) -> Pairs:
        user, _movie, _stars, moment = line.split("\t")
        yield user, int(moment)

    def reducer(self, user: str, moments: Iterable[int]) -> Pairs:
        yield user, longest(moments)


def pipeline(steps: Any) -> None:
    from daskmr import emit

    def moments(line: str) -> None:
        user, _movie, _stars, moment = line.split("\t")
        emit(user, int(moment))

    steps.map(moments)
    steps.reduce(lambda user, moments: longest(moments))


def _append(moments: list[int], pair: tuple[str, int]) -> list[int]:
    moments.append(pair[1])
    return moments


def bag(path: str) -> Bag:
    groups = bag_lines(path).map(parse).foldby(itemgetter(0), _append, list, iadd, list)
    return groups.starmap(lambda user, moments: (user, longest(moments)))


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(parse).groupByKey().mapValues(longest)
