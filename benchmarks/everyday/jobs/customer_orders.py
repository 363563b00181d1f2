"""A reduce-side join of two CSV files: each customer, with a summary of their orders."""

import csv
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


class MRCustomerOrders(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        row = next(csv.reader([line]))
        if row[0] in ("customer_id", "order_id"):  # a header
            return
        if len(row) == 5:
            yield row[0], ("customer", row[1], row[3])
        else:
            yield row[2], ("order", row[0], row[1], int(row[5]) * float(row[6]))

    def reducer(self, customer_id: str, records: Any) -> Pairs:
        customer = None
        orders = []
        for record in records:
            if record[0] == "customer":
                customer = record[1:]
            else:
                orders.append(record[1:])
        if customer is None or not orders:
            return
        name, country = customer
        summary = {
            "name": name,
            "country": country,
            "orders": len({order[0] for order in orders}),
            "last_order": max(order[1] for order in orders),
            "spent": round(sum(order[2] for order in orders), 2),
        }
        yield customer_id, summary
