"""Replay each customer's orders through a loyalty scheme, and total it by segment and tier."""

import os
from dataclasses import dataclass
from datetime import date
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, count, read_csv

# Lifetime spending in cents, the tier that it reaches, and the points for each euro.
TIERS = [(500_000, "gold", 3), (150_000, "silver", 2), (0, "bronze", 1)]
DOUBLE_POINTS = {"books", "garden"}
VOUCHER_POINTS = 1_000
EXPIRY_DAYS = 90

ORDERED = True


@dataclass
class Account:
    spent: int = 0
    balance: int = 0
    expired: int = 0
    vouchers: int = 0
    last_order: date | None = None

    def tier(self) -> tuple[str, int]:
        return next((name, rate) for floor, name, rate in TIERS if self.spent >= floor)

    def buy(self, day: date, cents: int, doubled: bool) -> None:
        if self.last_order and (day - self.last_order).days > EXPIRY_DAYS:
            self.expired += self.balance
            self.balance = 0
        _, rate = self.tier()
        earned = cents // 100 * rate * (2 if doubled else 1)
        vouchers, self.balance = divmod(self.balance + earned, VOUCHER_POINTS)
        self.vouchers += vouchers
        self.spent += cents
        self.last_order = day


def purchases(path: str, row: dict[str, Any]) -> Pairs:
    if row["status"] in ("cancelled", "returned"):
        count("items without points")
        return
    cents = round(row["unit_price"] * 100) * row["quantity"]
    yield row["customer_id"], (row["date"], row["order_id"], cents, row["category"])


def replay(customer_id: str, items: Any) -> Pairs:
    account = Account()
    for day, _, cents, category in items:
        account.buy(date.fromisoformat(day), cents, category in DOUBLE_POINTS)
    yield customer_id, account


def figures(customer_id: str, sides: Any) -> Pairs:
    account, segment = sides
    tier, _ = account.tier()
    group = (segment or "unknown", tier)
    yield (*group, "members"), 1
    yield (*group, "vouchers issued"), account.vouchers
    yield (*group, "points outstanding"), account.balance
    yield (*group, "points expired"), account.expired


def run(folder: str, output: str, **options: Any) -> None:
    segments = (
        Job("segments")
        .map(lambda path, row: [(row["customer_id"], row["segment"])])
        .run(read_csv(os.path.join(folder, "customers.csv")), **options)
    )
    orders = read_csv(
        os.path.join(folder, "orders.csv"),
        types={"order_id": int, "quantity": int, "unit_price": float},
    )
    job = (
        Job("loyalty points")
        .map(purchases)
        .reduce(replay, sort_values=True)
        .join(segments, how="left")
        .map(figures)
        .fold(agg.sum)
        .sort()
    )
    job.run(orders, output=output, **options)
