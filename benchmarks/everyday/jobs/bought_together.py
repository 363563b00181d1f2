"""Pairs of products that are often in the same order."""

import os
from itertools import combinations
from typing import Any

from benchmarks.everyday.api import Job, Pairs, read_csv

MIN_SUPPORT = 3


def source(folder: str) -> Any:
    return read_csv(os.path.join(folder, "orders.csv"))


def product_pairs(order_id: str, products: Any) -> Pairs:
    for pair in combinations(sorted(set(products)), 2):
        yield pair, 1


def total(pair: tuple[str, str], counts: Any) -> Pairs:
    yield pair, sum(counts)


job = (
    Job("bought together")
    .map(lambda path, row: [(row["order_id"], row["product"])])
    .reduce(product_pairs)
    .combine(total)
    .reduce(total)
    .map(lambda pair, n: [(pair, n)] if n >= MIN_SUPPORT else [])
)
