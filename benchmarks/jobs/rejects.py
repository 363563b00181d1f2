"""Add up a figure on which one sale in a hundred fails. The answer is the file of those."""

from collections import Counter
from typing import Any

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

SHAPE = {"key": None}


def mapper(path: str, line: str) -> Pairs:
    _, _, _, country, units, price = line.split("\t")
    yield country, float(price) / (int(units) % 100)


def loop(path: str) -> Pairs:
    totals: Counter[str] = Counter()
    for number, line in enumerate(lines(path), 1):
        try:
            for country, figure in mapper(path, line):
                totals[country] += figure
        except ZeroDivisionError as error:
            problem = f"ZeroDivisionError: {error}"
            yield None, {"place": f"{path}:{number}", "record": line[:-1], "error": problem}


def run(path: str, output: str, **options: Any) -> None:
    from daskmr import Job, agg

    Job().map(mapper).fold(agg.sum).run(path, skip_errors=0.05, rejects=output, **options)
