"""A pivot table of sales by quarter, category and country, with every subtotal."""

import itertools
import os
from datetime import date
from typing import Any

from benchmarks.everyday.api import Job, Pairs, read_csv

ORDERED = True
ALL = "(all)"


def country_of(path: str, customer: dict[str, str]) -> Pairs:
    yield customer["customer_id"], customer["country"]


def sales(path: str, row: dict[str, Any]) -> Pairs:
    if row["status"] in ("cancelled", "returned"):
        return
    day = date.fromisoformat(row["date"])
    sale = {
        "quarter": f"{day.year}-Q{(day.month - 1) // 3 + 1}",
        "category": row["category"].title(),
        "units": row["quantity"],
        "revenue": row["quantity"] * row["unit_price"],
    }
    yield row["customer_id"], sale


def cells(customer_id: str, sides: Any) -> Pairs:
    sale, country = sides
    labels = [sale["quarter"], sale["category"], country or "unknown"]
    for cell in itertools.product(*[(label, ALL) for label in labels]):
        yield cell, (sale["units"], sale["revenue"])


def add_up(cell: tuple[str, ...], amounts: Any) -> Pairs:
    units, revenue = zip(*amounts)
    yield cell, (sum(units), sum(revenue))


def report(cell: tuple[str, ...], totals: tuple[int, float]) -> Pairs:
    units, revenue = totals
    yield " / ".join(cell), {"units": units, "revenue": revenue, "unit_price": revenue / units}


def run(folder: str, output: str, **options: Any) -> None:
    customers = read_csv(os.path.join(folder, "customers.csv"))
    orders = read_csv(
        os.path.join(folder, "orders.csv"), types={"quantity": int, "unit_price": float}
    )
    countries = Job("countries").map(country_of).run(customers, **options)
    cube = (
        Job("sales cube")
        .map(sales)
        .join(countries, how="left")
        .map(cells)
        .combine(add_up)
        .reduce(add_up)
        .map(report)
        .sort()
    )
    cube.run(orders, output=output, **options)
