"""How the peers read a text file, a gzip file or a folder of text files."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain

from benchmarks.jobs import RDD, Bag, SparkContext

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return [os.path.join(path, name) for name in sorted(os.listdir(path))]


def _opened(path: str) -> Iterator[Iterable[str]]:
    for name in files(path):
        if name.endswith(".gz"):
            import gzip

            with gzip.open(name, "rt", encoding="utf-8") as file:
                yield file
        else:
            with open(name, encoding="utf-8") as file:
                yield file


def lines(path: str) -> Iterable[str]:
    """The lines with their ends, at the speed of iterating over the file itself."""
    return chain.from_iterable(_opened(path))


def bag_lines(path: str) -> Bag:
    """The lines with their ends, in equal partitions of up to 64 MB that keep every core busy."""
    import dask.bag

    names = files(path)
    if len(names) > CORES or path.endswith(".gz"):
        share = -(-len(names) // CORES)
        return dask.bag.read_text(names, encoding="utf-8", files_per_partition=share)
    size = sum(map(os.path.getsize, names))
    partitions = CORES * -(-size // (CORES * 64_000_000))
    return dask.bag.read_text(names, encoding="utf-8", blocksize=-(-size // partitions))


def spark_lines(context: SparkContext, path: str) -> RDD:
    return context.textFile(path, CORES)


def sql_table(columns: str, delimiter: str = "\t", path: str = "$path") -> str:
    """DuckDB's reader for columns given as `name: 'type', ...`, with nothing left to detect."""
    options = f"delim='{delimiter}', header=false, quote='', auto_detect=false"
    return f"read_csv({path}, columns={{{columns}}}, {options})"


SQL_LINES = sql_table("line: 'text'")
SQL_WORDS = f"(SELECT unnest(string_split(line, ' ')) AS word FROM {SQL_LINES})"
SQL_RATINGS = sql_table("viewer: 'text', movie: 'text', stars: 'int', moment: 'bigint'")
SQL_RECORDS = sql_table("key: 'text', rest: 'text'")
SQL_SALES = sql_table(
    "id: 'int', day: 'text', store: 'text', country: 'text', units: 'int', price: 'double'"
)
