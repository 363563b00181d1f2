"""Sales in each store, from Parquet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from benchmarks.jobs import Bag, Pairs
from benchmarks.jobs.count_csv import job as job
from benchmarks.reading import CORES

SQL = "SELECT store, count(*) FROM read_parquet($path) GROUP BY store"


def _stores(groups: Iterable[int], path: str) -> Iterator[list[str]]:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(path).iter_batches(row_groups=groups, columns=["store"]):
        yield batch["store"].to_pylist()


def _groups(path: str) -> range:
    import pyarrow.parquet as pq

    return range(pq.ParquetFile(path).num_row_groups)


def loop(path: str) -> Pairs:
    counts: Counter[str] = Counter()
    for stores in _stores(_groups(path), path):
        counts.update(stores)
    return counts.items()


def source(path: str) -> object:
    from daskmr import read_parquet

    return read_parquet(path, columns=["store"])


def bag(path: str) -> Bag:
    import dask.bag

    groups = dask.bag.from_sequence(_groups(path), npartitions=CORES)
    return groups.map_partitions(_stores, path).flatten().frequencies()
