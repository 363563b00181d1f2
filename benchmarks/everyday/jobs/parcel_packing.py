"""Pack each order into boxes, heaviest item first, and count the boxes and postage by country."""

from collections import Counter
from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, Pairs

GRAMS = {
    "books": 600,
    "electronics": 1_800,
    "garden": 4_200,
    "toys": 900,
    "clothing": 400,
    "sports": 2_500,
    "home": 3_000,
}
USUAL_GRAMS = 500
# Each box's name, the most that it holds in grams, and its postage in cents.
BOXES = [("small", 2_000, 449), ("medium", 5_000, 699), ("large", 10_000, 1_049)]
FREE_FROM_CENTS = 15_000


def pack(weights: list[int]) -> list[int]:
    capacity = BOXES[-1][1]
    loads: list[int] = []
    for weight in sorted(weights, reverse=True):
        for i, load in enumerate(loads):
            if load + weight <= capacity:
                loads[i] += weight
                break
        else:
            loads.append(weight)
    return loads


class MRParcelPacking(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def mapper(self, _: None, event: dict[str, Any]) -> Pairs:
        if event["type"] != "purchase":
            return
        country = event["user"].get("country")
        if not country:
            self.increment_counter("orders", "no address")
            return
        weights = []
        value = 0
        for item in event["order"]["items"]:
            weights.extend([GRAMS.get(item["category"], USUAL_GRAMS)] * item["quantity"])
            value += round(item["price"] * 100) * item["quantity"]
        payer = "shop_cents" if value >= FREE_FROM_CENTS else "customer_cents"
        tally = {"orders": 1, "grams": sum(weights), payer: 0}
        for load in pack(weights):
            name, _limit, postage = next(box for box in BOXES if load <= box[1])
            tally[name] = tally.get(name, 0) + 1
            tally[payer] += postage
        yield (country, event["time"][:7]), tally

    def combiner(self, key: Any, tallies: Any) -> Pairs:
        total: Counter[str] = Counter()
        for tally in tallies:
            total.update(tally)
        yield key, dict(total)

    def reducer(self, key: Any, tallies: Any) -> Pairs:
        total: Counter[str] = Counter()
        for tally in tallies:
            total.update(tally)
        boxes = sum(total[name] for name, _, _ in BOXES)
        yield key, {**total, "boxes_per_order": boxes / total["orders"]}
