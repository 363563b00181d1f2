"""When each country's warehouse should reorder a product, from a forecast of its weekly demand."""

import math
import os
from datetime import date
from statistics import pstdev
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

ALPHA = 0.3  # of the exponential smoothing
LEAD_WEEKS = 2
Z = 1.65  # in stock 95% of the time
FIRST_MONDAY = date(2024, 1, 1)


def demand(path: str, order: dict[str, Any]) -> Pairs:
    week = (date.fromisoformat(order["date"]) - FIRST_MONDAY).days // 7
    yield order["customer_id"], (order["product"], week, order["quantity"])


def by_warehouse(customer_id: str, sides: Any) -> Pairs:
    (product, week, quantity), country = sides
    yield (country, product, week), quantity


def as_series(key: Any, units: int) -> Pairs:
    country, product, week = key
    yield (country, product), (week, units)


def plan(key: Any, weeks: Any) -> Pairs:
    sold = dict(weeks)
    if len(sold) < 3:
        return
    series = [sold.get(week, 0) for week in range(min(sold), max(sold) + 1)]
    forecast = series[0]
    for units in series[1:]:
        forecast = ALPHA * units + (1 - ALPHA) * forecast
    safety = Z * pstdev(series) * math.sqrt(LEAD_WEEKS)
    yield key, {"forecast": forecast, "reorder_at": math.ceil(forecast * LEAD_WEEKS + safety)}


def run(folder: str, output: str, **options: Any) -> None:
    customers = read_csv(os.path.join(folder, "customers.csv"))
    orders = read_csv(os.path.join(folder, "orders.csv"), types={"quantity": int})
    countries = Job().map(lambda path, row: [(row["customer_id"], row["country"])])
    job = (
        Job("reorder points")
        .filter(lambda path, order: order["status"] in ("delivered", "shipped"))
        .map(demand)
        .join(countries.run(customers, **options))
        .map(by_warehouse)
        .fold(agg.sum)
        .map(as_series)
        .reduce(plan)
    )
    job.run(orders, output=output, **options)
