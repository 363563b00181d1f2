"""Sales in each store, from CSV."""

from __future__ import annotations

import csv
from collections import Counter
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import Bag, Pairs
from benchmarks.reading import bag_lines

if TYPE_CHECKING:
    from daskmr import Job

SQL = "SELECT store, count(*) FROM read_csv($path) GROUP BY store"


def loop(path: str) -> Pairs:
    with open(path, encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        return Counter(map(itemgetter(next(rows).index("store")), rows)).items()


def mapper(path: str, sale: dict[str, Any]) -> Pairs:
    yield sale["store"], 1


def source(path: str) -> object:
    from daskmr import read_csv

    return read_csv(path)


def job() -> Job:
    from daskmr import Job, agg

    return Job().map(mapper).fold(agg.sum)


def bag(path: str) -> Bag:
    counts = bag_lines(path).map_partitions(csv.reader).pluck(2).frequencies()
    return counts.filter(lambda pair: pair[0] != "store")  # the header
