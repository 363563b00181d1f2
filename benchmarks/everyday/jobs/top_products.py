"""The three products that sold most in each category and month."""

import os
from collections import Counter
from typing import Any

from benchmarks.everyday.api import Job, Pairs, read_csv


def source(folder: str) -> Any:
    return read_csv(os.path.join(folder, "orders.csv"))


def units_sold(path: str, row: dict[str, str]) -> Pairs:
    if row["status"] not in ("cancelled", "returned"):
        yield (row["date"][:7], row["category"]), (row["product"], int(row["quantity"]))


def best_three(key: tuple[str, str], sales: Any) -> Pairs:
    units: Counter[str] = Counter()
    for product, quantity in sales:
        units[product] += quantity
    ranked = sorted(units.items(), key=lambda item: (-item[1], item[0]))
    for rank, (product, quantity) in enumerate(ranked[:3], start=1):
        yield key, {"rank": rank, "product": product, "units": quantity}


job = Job("best sellers").map(units_sold).reduce(best_three)
