"""Revenue by region, from orders joined with customers. Neither has to fit in memory.

The optional argument is the number of customers to generate.
"""

from collections.abc import Iterator
from typing import Any

from daskmr import Job, Result, agg, read_csv

Row = dict[str, Any]


def region_of(path: str, customer: Row) -> Iterator[tuple[int, str]]:
    yield int(customer["customer"]), customer["region"]


def cents_of(path: str, order: Row) -> Iterator[tuple[int, int]]:
    yield int(order["customer"]), int(order["cents"])


def by_region(customer: int, joined: tuple[int, str | None]) -> Iterator[tuple[str, int]]:
    cents, region = joined
    yield region or "unknown", cents


regions = Job("regions").map(region_of)


def revenue(known: Result) -> Job:
    joined = Job("revenue").map(cents_of).join(known, how="left")
    return joined.map(by_region).fold({"orders": agg.count, "cents": agg.sum}).sort()


if __name__ == "__main__":
    import sys

    from sample_data import customers, generated, orders

    size = int(sys.argv[1]) if sys.argv[1:] else 700_000
    with (
        generated("customers.csv", lambda rng: customers(rng, size)) as customer_file,
        generated("orders.csv", lambda rng: orders(rng, size)) as order_file,
    ):
        known = regions.run(read_csv(customer_file))
        for region, total in revenue(known).run(read_csv(order_file), memory="200MB"):
            print(region, total["orders"], total["cents"], sep="\t")
