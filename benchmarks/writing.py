"""How a contender that holds the pairs in its own process writes them out."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from benchmarks.jobs import Pairs


def as_line(pair: tuple[object, object]) -> str:
    return f"{pair[0]}\t{pair[1]}"


def write(pairs: Pairs, output: str) -> None:
    """Write with the usual library for the suffix; a name without one gets tab-separated text."""
    suffix = os.path.splitext(output)[1]
    if suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        keys, values = [], []
        for key, value in pairs:
            keys.append(key)
            values.append(value)
        pq.write_table(pa.table({"key": keys, "value": values}), output)
        return
    if suffix == ".gz":
        import gzip

        with gzip.open(output, "wt", 6, encoding="utf-8", newline="") as file:
            file.writelines(f"{key}\t{value}\n" for key, value in pairs)
        return
    with open(output, "w", encoding="utf-8", newline="") as file:
        if suffix == ".csv":
            import csv

            writer = csv.writer(file)
            writer.writerow(("key", "value"))
            writer.writerows(pairs)
        elif suffix == ".jsonl":
            import json

            file.writelines(json.dumps({"key": key, "value": value}) + "\n" for key, value in pairs)
        else:
            file.writelines(f"{key}\t{value}\n" for key, value in pairs)


def write_table(
    pairs: Pairs, output: str, key: Any, value: Any = None, partition_by: str | None = None
) -> None:
    """Write pairs of tuples under these names, or with no `key` the records that are the values."""
    if key is None:
        import json

        with open(output, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for _, record in pairs)
    elif partition_by is None:
        _write_rows((key + value for key, value in pairs), key + value, output)
    else:
        assert partition_by == key[0]
        folders = defaultdict(list)
        for (first, *rest), fields in pairs:
            folders[first].append((*rest, *fields))
        for first, rows in folders.items():
            os.makedirs(folder := os.path.join(output, f"{partition_by}={first}"))
            name = "part-0" + os.path.splitext(output)[1]
            _write_rows(rows, key[1:] + value, os.path.join(folder, name))


def _write_rows(rows: Iterable[tuple[Any, ...]], names: tuple[str, ...], output: str) -> None:
    if output.endswith(".parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows = list(rows)
        columns = {name: [row[at] for row in rows] for at, name in enumerate(names)}
        pq.write_table(pa.table(columns), output)
        return
    with open(output, "w", encoding="utf-8", newline="") as file:
        if output.endswith(".csv"):
            import csv

            csv.writer(file).writerows(chain([names], rows))
        else:
            import json

            file.writelines(json.dumps(dict(zip(names, row))) + "\n" for row in rows)
