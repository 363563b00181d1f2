"""An auditor's test: do the first digits of each market's invoices follow Benford's law?"""

import math
import os
from collections import Counter
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

EXPECTED = {digit: math.log10(1 + 1 / digit) for digit in range(1, 10)}
CRITICAL = 15.507  # chi-squared with eight degrees of freedom, at 5%
FEWEST_INVOICES = 100

ORDERED = True


def market(path: str, customer: dict[str, str]) -> Pairs:
    yield customer["customer_id"], (customer["country"], customer["segment"])


def line_total(path: str, row: dict[str, Any]) -> Pairs:
    if row["status"] in ("delivered", "shipped"):
        cents = round(row["unit_price"] * 100) * row["quantity"]
        yield (row["order_id"], row["customer_id"]), cents


def by_customer(invoice: tuple[str, str], cents: int) -> Pairs:
    _, customer_id = invoice
    if cents >= 1000:
        yield customer_id, cents


def first_digit(customer_id: str, sides: Any) -> Pairs:
    cents, where = sides
    yield where or ("unknown", "unknown"), int(str(cents)[0])


def conformity(where: tuple[str, str], digits: Any) -> Pairs:
    seen = Counter(digits)
    n = sum(seen.values())
    if n < FEWEST_INVOICES:
        return
    excess = {digit: seen[digit] - n * share for digit, share in EXPECTED.items()}
    chi2 = sum(excess[digit] ** 2 / (n * share) for digit, share in EXPECTED.items())
    report = {
        "invoices": n,
        "chi2": chi2,
        "suspicious": chi2 > CRITICAL,
        "most_overused": max(excess, key=lambda digit: excess[digit]),
    }
    yield where, report


def run(folder: str, output: str, **options: Any) -> None:
    customers = read_csv(os.path.join(folder, "customers.csv"))
    orders = read_csv(
        os.path.join(folder, "orders.csv"), types={"quantity": int, "unit_price": float}
    )
    markets = Job("markets").map(market).run(customers, **options)
    audit = (
        Job("Benford's law")
        .map(line_total)
        .fold(agg.sum)
        .map(by_customer)
        .join(markets, how="left")
        .map(first_digit)
        .reduce(conformity)
        .sort()
    )
    audit.run(orders, output=output, **options)
