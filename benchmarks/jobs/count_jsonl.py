"""Sales in each store, from JSON Lines."""

from __future__ import annotations

import json
from collections import Counter

from benchmarks.jobs import Bag, Pairs
from benchmarks.jobs.count_csv import job as job
from benchmarks.reading import bag_lines, lines

SQL = "SELECT store, count(*) FROM read_json($path) GROUP BY store"


def loop(path: str) -> Pairs:
    return Counter(json.loads(line)["store"] for line in lines(path)).items()


def source(path: str) -> object:
    from daskmr import read_jsonl

    return read_jsonl(path)


def bag(path: str) -> Bag:
    return bag_lines(path).map(json.loads).pluck("store").frequencies()
