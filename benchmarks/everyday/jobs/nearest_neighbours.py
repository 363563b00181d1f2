"""The ten points nearest to each of a few queries, by looking at them all."""

import heapq
import math
from typing import Any

from benchmarks.everyday.api import Job, Pairs

K = 10
QUERIES = {
    "origin": (0.0, 0.0, 0.0, 0.0),
    "q1": (40.0, 2.5, 45.0, -40.0),
    "q2": (10.0, -12.0, 30.0, -30.0),
    "q3": (-20.0, 15.0, -5.0, 25.0),
    "q4": (35.0, 5.0, 40.0, -2.0),
}


def distances(_: str, line: str) -> Pairs:
    point_id, *rest = line.split(",")
    point = tuple(map(float, rest))
    for name, query in QUERIES.items():
        yield name, (math.dist(point, query), int(point_id))


def closest(name: str, candidates: Any) -> Pairs:
    for candidate in heapq.nsmallest(K, candidates):
        yield name, candidate


job = Job("nearest neighbours").map(distances).combine(closest).reduce(closest)
