"""Several figures for each store, from the fields of a CSV file, with no mapper."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs

if TYPE_CHECKING:
    from daskmr import Job


def rows(path: str) -> Iterator[list[str]]:
    """Each sale's id, day, store, country, units and price."""
    with open(path, encoding="utf-8", newline="") as file:
        next(file)
        yield from csv.reader(file)


def loop(path: str) -> Pairs:
    stores: dict[str, dict[str, float]] = {}
    for _, _, store, _, units, price in rows(path):
        if (own := stores.get(store)) is None:
            own = stores[store] = {"sales": 0, "units": 0, "dearest": 0.0}
        own["sales"] += 1
        own["units"] += int(units)
        own["dearest"] = max(own["dearest"], float(price))
    return stores.items()


def source(path: str) -> object:
    from daskmr import read_csv

    return read_csv(path, key="store", types={"units": int, "price": float})


def job() -> Job:
    from daskmr import Job, agg

    figures = {"sales": agg.count, "units": agg.sum.of("units"), "dearest": agg.max.of("price")}
    return Job().fold(figures)
