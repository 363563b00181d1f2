"""A mailing list of good customers who have stopped ordering, the biggest spenders first."""

import os
from datetime import date
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

QUIET_DAYS = 7
MIN_CENTS = 50_000
ORDERED = True


def purchase(_: str, r: dict[str, str]) -> Pairs:
    if r["status"] == "delivered":
        cents = round(float(r["unit_price"]) * 100) * int(r["quantity"])
        yield r["customer_id"], {"last": r["date"], "items": 1, "cents": cents}


def merge(customer_id: str, parts: Any) -> Pairs:
    out: dict[str, Any] = {"last": "", "items": 0, "cents": 0}
    for p in parts:
        out["last"] = max(out["last"], p["last"])
        out["items"] += p["items"]
        out["cents"] += p["cents"]
    yield customer_id, out


def run(folder: str, output: str, **options: Any) -> None:
    orders = read_csv(os.path.join(folder, "orders.csv"))
    customers = read_csv(os.path.join(folder, "customers.csv"))

    history = Job().map(purchase).combine(merge).reduce(merge).run(orders, **options)
    names = Job().map(lambda _, r: [(r["customer_id"], r["name"])]).run(customers, **options)
    latest = Job().map(lambda _, h: [("day", h["last"])]).fold(agg.max).run(history, **options)
    today = date.fromisoformat(latest.to_dict()["day"])

    def lapsed(customer_id: str, h: dict[str, Any]) -> Pairs:
        quiet = (today - date.fromisoformat(h["last"])).days
        if quiet >= QUIET_DAYS and h["cents"] >= MIN_CENTS:
            yield customer_id, {**h, "quiet_days": quiet}

    def with_name(customer_id: str, joined: Any) -> Pairs:
        h, name = joined
        yield customer_id, {"name": name or "(unknown)", **h}

    (
        Job("mailing list")
        .map(lapsed)
        .join(names, how="left")
        .map(with_name)
        .sort(by=lambda customer_id, h: (-h["cents"], customer_id))
        .run(history, output=output, **options)
    )
