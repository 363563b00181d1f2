"""Revenue by day, country and category, from the purchases among nested JSON events."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_jsonl

source = read_jsonl


def revenue(path: str, event: dict[str, Any]) -> Pairs:
    if event["type"] != "purchase":
        return
    day = event["time"][:10]
    country = event["user"].get("country", "unknown")
    order = event["order"]
    discount = order.get("discount", 0)
    for item in order["items"]:
        yield (day, country, item["category"]), item["price"] * item["quantity"] * (1 - discount)


job = Job("revenue").map(revenue).fold(agg.sum)
