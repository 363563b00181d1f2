"""How far a few airlines dominate each airport in each quarter, by the Herfindahl index."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

ORDERED = True
FEWEST_FLIGHTS = 20


def source(path: str) -> Any:
    return read_csv(path, types={"distance": int, "cancelled": int})


def miles_flown(_: str, flight: dict[str, Any]) -> Pairs:
    if flight["cancelled"]:
        return
    day = date.fromisoformat(flight["date"])
    quarter = f"{day.year}-Q{(day.month - 1) // 3 + 1}"
    for airport in (flight["origin"], flight["dest"]):
        yield (airport, quarter, flight["carrier"]), flight["distance"]


def by_market(key: tuple[str, str, str], totals: dict[str, int]) -> Pairs:
    airport, quarter, carrier = key
    yield (airport, quarter), {"carrier": carrier, **totals}


def concentration(market: tuple[str, str], values: Iterable[dict[str, Any]]) -> Pairs:
    carriers = sorted(values, key=lambda row: (-row["miles"], row["carrier"]))
    if sum(row["flights"] for row in carriers) < FEWEST_FLIGHTS:
        return
    miles = sum(row["miles"] for row in carriers)
    shares = [100 * row["miles"] / miles for row in carriers]
    figures = {
        "leader": carriers[0]["carrier"],
        "top_three_share": sum(shares[:3]),
        "index": sum(share**2 for share in shares),
    }
    yield market, figures


job = (
    Job("market shares")
    .map(miles_flown)
    .fold({"flights": agg.count, "miles": agg.sum})
    .map(by_market)
    .reduce(concentration)
    .sort()
)
