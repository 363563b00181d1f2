"""The mean price in each store: floats, and an aggregate of two parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import TYPE_CHECKING

from benchmarks.jobs import RDD, Bag, Pairs, SparkContext
from benchmarks.reading import SQL_SALES, bag_lines, lines, spark_lines

if TYPE_CHECKING:
    from daskmr import Job

FLOATS = True
SQL = f"SELECT store, avg(price) FROM {SQL_SALES} GROUP BY store"


def loop(path: str) -> Pairs:
    totals: defaultdict[str, float] = defaultdict(float)
    counts: defaultdict[str, int] = defaultdict(int)
    for line in lines(path):
        fields = line.split("\t")
        totals[fields[2]] += float(fields[5])
        counts[fields[2]] += 1
    return ((store, total / counts[store]) for store, total in totals.items())


def mapper(path: str, line: str) -> Pairs:
    fields = line.split("\t")
    yield fields[2], float(fields[5])


def reducer(store: str, prices: Iterable[float]) -> Pairs:
    prices = list(prices)
    yield store, sum(prices) / len(prices)


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.mean)


def _add(part: tuple[float, int], fields: list[str]) -> tuple[float, int]:
    return part[0] + float(fields[5]), part[1] + 1


def _merge(a: tuple[float, int], b: tuple[float, int]) -> tuple[float, int]:
    return a[0] + b[0], a[1] + b[1]


def bag(path: str) -> Bag:
    rows = bag_lines(path).map(lambda line: line.split("\t"))
    parts = rows.foldby(itemgetter(2), _add, (0.0, 0), _merge, (0.0, 0))
    return parts.starmap(lambda store, part: (store, part[0] / part[1]))


def spark(context: SparkContext, path: str) -> RDD:
    rows = spark_lines(context, path).map(lambda line: line.split("\t"))
    parts = rows.map(lambda fields: (fields[2], (float(fields[5]), 1))).reduceByKey(_merge)
    return parts.mapValues(lambda part: part[0] / part[1])
