"""Forecast four weeks of sales for each country and category, by smoothing a level and a trend."""

import os
from datetime import date, timedelta
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

ALPHA = 0.4
BETA = 0.1
HORIZON = 4
WEEK = timedelta(weeks=1)


def country_of(path: str, customer: dict[str, Any]) -> Pairs:
    yield customer["customer_id"], customer["country"]


def sale(path: str, row: dict[str, Any]) -> Pairs:
    day = date.fromisoformat(row["date"])
    monday = day - timedelta(days=day.weekday())
    yield row["customer_id"], (monday, row["category"], row["quantity"] * row["unit_price"])


def by_week(customer_id: str, sides: Any) -> Pairs:
    (monday, category, amount), country = sides
    yield (country, category, monday), amount


def by_series(key: tuple[str, str, date], revenue: float) -> Pairs:
    country, category, monday = key
    yield (country, category), (monday, revenue)


def forecast(series: tuple[str, str], weeks: Any) -> Pairs:
    revenue = dict(weeks)
    week, last = min(revenue), max(revenue)
    level, trend = revenue[week], 0.0
    errors = []
    while week < last:
        week += WEEK
        actual, expected = revenue.get(week, 0.0), level + trend
        errors.append(abs(actual - expected))
        previous, level = level, ALPHA * actual + (1 - ALPHA) * expected
        trend = BETA * (level - previous) + (1 - BETA) * trend
    ahead = {str(last + n * WEEK): max(0.0, level + n * trend) for n in range(1, HORIZON + 1)}
    yield series, {"forecast": ahead, "mean_error": sum(errors) / len(errors) if errors else None}


def run(folder: str, output: str, **options: Any) -> None:
    customers = read_csv(os.path.join(folder, "customers.csv"))
    orders = read_csv(
        os.path.join(folder, "orders.csv"), types={"quantity": int, "unit_price": float}
    )
    countries = Job("countries").map(country_of).run(customers, **options)
    job = (
        Job("sales forecast")
        .filter(lambda path, row: row["status"] in ("delivered", "shipped"))
        .map(sale)
        .join(countries)
        .map(by_week)
        .fold(agg.sum)
        .map(by_series)
        .reduce(forecast)
    )
    job.run(orders, output=output, **options)
