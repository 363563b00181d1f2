"""Write the sales in 10,000 folders, to each of which every part of the input adds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

if TYPE_CHECKING:
    from daskmr import Job

SHAPE = {"key": ("shard", "store"), "value": ("units", "price"), "partition_by": "shard"}


def loop(path: str) -> Pairs:
    for line in lines(path):
        number, _, store, _, units, price = line.split("\t")
        yield (int(number) % 10_000, store), (int(units), float(price))


def mapper(path: str, line: str) -> Pairs:
    number, _, store, _, units, price = line.split("\t")
    yield (int(number) % 10_000, store), (int(units), float(price))


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper)
