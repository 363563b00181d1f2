"""Flatten nested purchase events into one row for each item, to load into a table. No reducer."""

from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs, read_jsonl

VAT = {"books": 0.0, "café & tea": 0.07}
STANDARD_VAT = 0.2

source = read_jsonl


def rows(_: str, event: dict[str, Any]) -> Pairs:
    order = event.get("order")
    if order is None:
        return
    when = datetime.strptime(event["time"], "%Y-%m-%dT%H:%M:%SZ")
    shared = {
        "date": when.date().isoformat(),
        "weekend": when.weekday() >= 5,
        "user": int(event["user"]["id"].lstrip("u")),
        "country": event["user"].get("country"),
    }
    for number, item in enumerate(order["items"], 1):
        net = round(100 * item["price"] * item["quantity"] * (1 - order.get("discount", 0)))
        tax = round(net * VAT.get(item["category"], STANDARD_VAT))
        yield f"{event['id']}-{number}", {**shared, "sku": item["sku"], "net": net, "tax": tax}


job = Job("flatten").map(rows)
