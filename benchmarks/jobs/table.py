"""Write four fields of each sale as a table with named columns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

if TYPE_CHECKING:
    from daskmr import Job

SHAPE = {"key": ("country", "store"), "value": ("units", "price")}


def loop(path: str) -> Pairs:
    for line in lines(path):
        _, _, store, country, units, price = line.split("\t")
        yield (country, store), (int(units), float(price))


def mapper(path: str, line: str) -> Pairs:
    _, _, store, country, units, price = line.split("\t")
    yield (country, store), (int(units), float(price))


def job() -> Job:
    from daskmr import Job

    return Job().map(mapper)
