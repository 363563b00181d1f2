"""Join orders with their customers, and add up the sales of each city and segment."""

import os
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv


def by_customer(path: str, row: dict[str, str]) -> Pairs:
    yield row["customer_id"], row


def amounts(path: str, row: dict[str, Any]) -> Pairs:
    if row["status"] != "cancelled":
        yield row["customer_id"], row["quantity"] * row["unit_price"]


def by_city(customer_id: str, sides: Any) -> Pairs:
    amount, customer = sides
    yield (customer["country"], customer["city"], customer["segment"]), amount


def run(folder: str, output: str, **options: Any) -> None:
    customers = read_csv(os.path.join(folder, "customers.csv"))
    orders = read_csv(
        os.path.join(folder, "orders.csv"), types={"quantity": int, "unit_price": float}
    )
    job = (
        Job("spending by city")
        .map(amounts)
        .join(Job().map(by_customer).run(customers, **options))
        .map(by_city)
        .fold({"items": agg.count, "revenue": agg.sum})
    )
    job.run(orders, output=output, **options)
