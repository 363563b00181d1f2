"""The VAT that a shop owes to each country for each quarter, at each rate, to the cent."""

from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count, read_jsonl

CENT = Decimal("0.01")
HOME = "DE"
# Per cent: the standard rate and the reduced one. A sale to any other country is an export.
RATES = {
    "DE": (19, 7),
    "ES": (21, 10),
    "FR": (20, 5.5),
    "GB": (20, 0),
    "IT": (22, 10),
    "NL": (21, 9),
}
REDUCED = {"books", "café & tea"}

ORDERED = True


def to_cents(amount: Decimal) -> Decimal:
    return amount.quantize(CENT, rounding=ROUND_HALF_UP)


def rate_for(country: str, category: str) -> Decimal:
    standard, reduced = RATES.get(country, (0, 0))
    return Decimal(str(reduced if category in REDUCED else standard))


def taxed_items(path: str, event: dict[str, Any]) -> Pairs:
    country = event["user"].get("country")
    if country is None:
        count("taxed at home for want of a country")
        country = HOME
    when = datetime.fromisoformat(event["time"].removesuffix("Z"))
    quarter = f"{when.year}-Q{(when.month - 1) // 3 + 1}"
    order = event["order"]
    paid = 1 - Decimal(str(order.get("discount", 0)))
    for item in order["items"]:
        # Prices include the tax.
        gross = to_cents(Decimal(str(item["price"])) * item["quantity"] * paid)
        rate = rate_for(country, item["category"])
        vat = to_cents(gross * rate / (100 + rate))
        yield (quarter, country, f"{rate}%"), (gross - vat, vat)


def add_up(key: tuple[str, str, str], amounts: Any) -> Pairs:
    total_net = total_vat = Decimal(0)
    for net, vat in amounts:
        total_net += net
        total_vat += vat
    yield key, (total_net, total_vat)


def as_row(key: tuple[str, str, str], totals: tuple[Decimal, Decimal]) -> Pairs:
    net, vat = totals
    yield key, {"net": f"{net:,.2f}", "vat": f"{vat:,.2f}", "gross": f"{net + vat:,.2f}"}


source = read_jsonl
job = (
    Job("VAT return")
    .filter(lambda path, event: event["type"] == "purchase")
    .map(taxed_items)
    .combine(add_up)
    .reduce(add_up)
    .map(as_row)
    .sort()
)
