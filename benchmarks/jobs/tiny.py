"""Word count of three records held in memory: nothing but start-up."""

from __future__ import annotations

from collections import Counter

from benchmarks.jobs import Bag, Pairs
from benchmarks.jobs.words import job as job

RECORDS = ["to be or", "not to be", "that is the question"]


def source(path: str) -> object:
    return RECORDS


def loop(path: str) -> Pairs:
    return Counter(word for line in RECORDS for word in line.split()).items()


def bag(path: str) -> Bag:
    import dask.bag

    return dask.bag.from_sequence(RECORDS).map(str.split).flatten().frequencies()
