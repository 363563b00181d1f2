"""How a contender that holds the pairs in its own process writes them out."""

import os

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
