"""The revenue of each store, computed on batches of a Parquet file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from benchmarks.jobs import Pairs

if TYPE_CHECKING:
    from daskmr import Job

FLOATS = True
COLUMNS = ["store", "units", "price"]
SQL = "SELECT store, sum(units * price) FROM read_parquet($path) GROUP BY store"


def amounts(sales: Any) -> tuple[Any, Any]:
    return sales["store"], sales["units"] * sales["price"]


def source(path: str) -> object:
    from daskmr import read_parquet

    return read_parquet(path, columns=COLUMNS)


def job() -> Job:
    from daskmr import Job, agg

    return Job().map_batches(amounts).fold(agg.sum)


def frame(path: str) -> Pairs:
    import dask.dataframe as dd

    sales = dd.read_parquet(path, columns=COLUMNS, split_row_groups=4)
    sales["amount"] = sales["units"] * sales["price"]
    return list(sales.groupby("store")["amount"].sum().compute().items())
