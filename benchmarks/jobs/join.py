"""Join two large files: each record of the second with the one of the first that it names."""

from __future__ import annotations

from typing import Any

from benchmarks.jobs import RDD, Pairs, SparkContext
from benchmarks.jobs.sort import mapper as by_key
from benchmarks.reading import files, lines, spark_lines, sql_table

SIDE = "key: 'text', rest: 'text'"
FIRST, SECOND = (sql_table(SIDE, path=f"($path)[:-2] || '{name}.txt'") for name in "ab")
SQL = f"""SELECT a.key, a.rest || '|' || b.key || b.rest[11:]
    FROM {FIRST} a JOIN {SECOND} b ON a.key = b.rest[:10]"""


def loop(path: str) -> Pairs:
    first, second = files(path)
    rests = {line[:10]: line[11:-1] for line in lines(first)}
    for line in lines(second):
        key = line[11:21]
        if key in rests:
            yield key, f"{rests[key]}|{line[:10]}{line[21:-1]}"


def by_reference(path: str, line: str) -> Pairs:
    yield line[11:21], line[:10] + line[21:]


def together(key: str, sides: tuple[str, str]) -> Pairs:
    yield key, "|".join(sides)


def run(path: str, output: str, **options: Any) -> None:
    from daskmr import Job

    first, second = files(path)
    referring = Job().map(by_reference).run(second, **options)
    Job().map(by_key).join(referring).map(together).run(first, output=output, **options)


def spark(context: SparkContext, path: str) -> RDD:
    first, second = (spark_lines(context, name) for name in files(path))
    referring = second.map(lambda line: (line[11:21], line[:10] + line[21:]))
    return first.map(lambda line: (line[:10], line[11:])).join(referring).mapValues("|".join)
