"""The share of items that come back, by country and category, from a join with sorted values."""

import csv
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

CUSTOMER_FIELDS = ["customer_id", "name", "city", "country", "segment"]
ORDER_FIELDS = ["id", "date", "customer_id", "product", "category", "quantity", "price", "status"]


class MRReturnRates(MRJob):
    SORT_VALUES = True  # so that a customer ("A") comes before their orders ("B")

    def tag_mapper(self, _: None, line: str) -> Pairs:
        (cells,) = csv.reader([line])
        if "customer_id" in cells:
            return
        if len(cells) == len(CUSTOMER_FIELDS):
            customer = dict(zip(CUSTOMER_FIELDS, cells))
            yield customer["customer_id"], ["A", customer["country"]]
        else:
            order = dict(zip(ORDER_FIELDS, cells))
            item = ["B", order["category"], int(order["quantity"]), order["status"]]
            yield order["customer_id"], item

    def join_reducer(self, customer_id: str, values: Any) -> Pairs:
        country = "unknown"
        for value in values:
            if value[0] == "A":
                country = value[1]
            elif value[3] != "cancelled":
                yield (country, value[1]), (value[2], value[3] == "returned")

    def rate_reducer(self, key: Any, values: Any) -> Pairs:
        sold = returned = 0
        for quantity, came_back in values:
            sold += quantity
            returned += quantity if came_back else 0
        yield key, round(100 * returned / sold, 2)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.tag_mapper, reducer=self.join_reducer),
            MRStep(reducer=self.rate_reducer),
        ]
