"""The longest time between two ratings of each user, with the movie that ended it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Pairs, SparkContext
from benchmarks.reading import lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

#: A moment and a movie.
Rating = tuple[int, str]


def parse(line: str) -> tuple[str, Rating]:
    user, movie, _stars, moment = line.split("\t")
    return user, (int(moment), movie)


def longest(ratings: Iterable[Rating]) -> tuple[int, str]:
    gaps = ((later - earlier, movie) for (earlier, _), (later, movie) in pairwise(sorted(ratings)))
    return max(gaps, default=(0, ""))


def loop(path: str) -> Pairs:
    ratings = defaultdict(list)
    for line in lines(path):
        user, movie, _stars, moment = line.split("\t")
        ratings[user].append((int(moment), movie))
    return ((user, longest(own)) for user, own in ratings.items())


def mapper(path: str, line: str) -> Pairs:
    user, movie, _stars, moment = line.split("\t")
    yield user, (int(moment), movie)


def reducer(user: str, ratings: Iterable[Rating]) -> Pairs:
    yield user, longest(ratings)


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper).reduce(reducer)


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(parse).groupByKey().mapValues(longest)
