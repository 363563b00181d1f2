"""Copy a file of JSON Lines with each record once. No record comes twice, which costs most."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

if TYPE_CHECKING:
    from daskmr import Job

SHAPE = {"key": None}


def loop(path: str) -> Pairs:
    seen = set()
    for sale in map(json.loads, lines(path)):
        if (fields := tuple(sale.items())) not in seen:
            seen.add(fields)
            yield None, sale


def source(path: str) -> object:
    from daskmr import read_jsonl

    return read_jsonl(path, key="id")


def job() -> Job:
    from daskmr import Job

    return Job().distinct()
