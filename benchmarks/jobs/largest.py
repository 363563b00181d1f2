"""The largest order of each country and month: tuple keys, and a reducer that is a maximum."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_SALES, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = f"SELECT country, day[:7], max(units) FROM {SQL_SALES} GROUP BY 1, 2"


def loop(path: str) -> Pairs:
    largest: dict[tuple[str, str], int] = {}
    for line in lines(path):
        _id, day, _store, country, units, _price = line.split("\t")
        key, amount = (country, day[:7]), int(units)
        if amount > largest.get(key, 0):
            largest[key] = amount
    return largest.items()


def mapper(path: str, line: str) -> Pairs:
    _id, day, _store, country, units, _price = line.split("\t")
    yield (country, day[:7]), int(units)


def reducer(key: tuple[str, str], units: Iterable[int]) -> Pairs:
    yield key, max(units)


combiner = reducer


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper).combine(combiner).reduce(reducer)


def _parse(line: str) -> tuple[tuple[str, str], int]:
    _id, day, _store, country, units, _price = line.split("\t")
    return (country, day[:7]), int(units)


def bag(path: str) -> Bag:
    pairs = bag_lines(path).map(_parse)
    return pairs.foldby(itemgetter(0), lambda most, pair: max(most, pair[1]), 0, max, 0)


def spark(context: SparkContext, path: str) -> RDD:
    return spark_lines(context, path).map(_parse).reduceByKey(max)
