"""Retention: of the customers who first ordered in a week, how many ordered n weeks later."""

from datetime import date, timedelta
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

ORDERED = True


def source(folder: str) -> Any:
    return read_csv(f"{folder}/orders.csv")


def order_week(_: str, order: dict[str, str]) -> Pairs:
    if order["status"] in ("cancelled", "returned"):
        return
    day = date.fromisoformat(order["date"])
    monday = day - timedelta(days=day.weekday())
    yield order["customer_id"], monday


def weeks_since_first(customer: str, weeks: set[date]) -> Pairs:
    first = min(weeks)
    for week in weeks:
        yield (first.isoformat(), (week - first).days // 7), customer


job = (
    Job("weekly cohorts")
    .map(order_week)
    .fold(agg.distinct)
    .map(weeks_since_first)
    .fold(agg.count)
    .sort()
)
