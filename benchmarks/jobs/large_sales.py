"""Copy the large sales from one file of JSON Lines to another, as they are."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from benchmarks.jobs import Pairs
from benchmarks.reading import lines

if TYPE_CHECKING:
    from daskmr import Job

SHAPE = {"key": None}


def loop(path: str) -> Pairs:
    return ((path, sale) for sale in map(json.loads, lines(path)) if sale["units"] > 100)


def source(path: str) -> Any:
    from daskmr import read_jsonl

    return read_jsonl(path)


def job() -> Job:
    from daskmr import Job

    return Job().filter(lambda path, sale: sale["units"] > 100)
