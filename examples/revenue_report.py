"""A plain CSV of revenue by region and category, from three tables, without refunded sales.

The optional argument is a folder with `sales.csv`, `customers.csv`, `products.csv` and
`refunds.csv`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from daskmr import Job, agg, read_csv, write_to

Row = dict[str, Any]


def by_customer(number: str, sale: Row) -> Iterator[tuple[str, Row]]:
    yield sale["customer"], sale


def by_product(number: str, joined: tuple[Row, Row]) -> Iterator[tuple[str, tuple[int, str]]]:
    sale, customer = joined
    yield sale["product"], (sale["units"], customer["region"])


def priced(number: str, joined: tuple[tuple[int, str], Row]) -> Iterator[tuple[Any, Row]]:
    (units, region), product = joined
    yield (region, product["category"]), {"units": units, "cents": units * product["cents"]}


FIGURES = {"sales": agg.count, "units": agg.sum.of("units"), "revenue": agg.sum.of("cents")}


def write_report(tables: Path, output: Path) -> None:
    """Write the report of the CSV files in the folder ``tables``. Revenue is in cents."""
    job = (
        Job("revenue")
        .join(read_csv(tables / "refunds.csv", key="sale"), how="anti")
        .map(by_customer)
        .join(read_csv(tables / "customers.csv", key="customer"))
        .map(by_product)
        .join(read_csv(tables / "products.csv", key="product", types={"cents": int}))
        .map(priced)
        .fold(FIGURES)
        .sort()
    )
    sales = read_csv(tables / "sales.csv", key="sale", types={"units": int})
    job.run(sales, output=write_to(output, key=("region", "category")))


if __name__ == "__main__":
    import sys
    from tempfile import TemporaryDirectory

    from sample_data import write_shop

    with TemporaryDirectory() as folder:
        report = Path(folder, "revenue.csv")
        write_report(Path(sys.argv[1]) if sys.argv[1:] else write_shop(Path(folder)), report)
        print(report.read_text(), end="")
