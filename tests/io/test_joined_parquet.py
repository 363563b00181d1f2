"""One Parquet file is made of the tasks' row groups as they are."""

import io
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.io.formats.parquet.joining import join


def parquet(rows, schema):
    pq.write_table(pa.Table.from_pylist(rows, schema), file := io.BytesIO(), row_group_size=10)
    return file


def test_joined_files_have_every_row_group_and_its_statistics(files):
    fields = {f"c{n}": n for n in range(20)}
    rows = [
        {"n": n, "text": "é" * n if n % 3 else None, "nested": [{"x": n / 2}], "odd": n % 2 == 1}
        | fields
        for n in range(200)
    ]
    schema = pa.Table.from_pylist(rows).schema
    with open("f.parquet", "wb") as target:
        join((parquet(some, schema) for some in (rows[:5], [], rows[5:170], rows[170:])), target)
    assert pq.read_table("f.parquet").to_pylist() == rows
    assert duckdb.sql("from 'f.parquet'").fetchall() == [tuple(row.values()) for row in rows]
    assert duckdb.sql("select text from 'f.parquet' where n = 181").fetchall() == [("é" * 181,)]
    metadata = pq.read_metadata("f.parquet")
    last = metadata.row_group(metadata.num_row_groups - 1).column(0).statistics
    assert (metadata.num_rows, last.min, last.max) == (200, 190, 199)


def test_the_driver_joins_parts_of_one_schema_without_arrow(files):
    script = (
        "import sys, daskmr\n"
        "daskmr.Job().run([1, 2], output='f.parquet', workers=2, partitions=2)\n"
        "assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert pq.read_table("f.parquet").to_pydict() == {"key": [0, 1], "value": [1, 2]}
