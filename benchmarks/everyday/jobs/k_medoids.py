"""Cluster around medoids: try some sets of them on all the points, and describe the best set."""

import random
from itertools import islice
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

K = 6
CANDIDATES = 4
SAMPLE = 60

Point = tuple[float, ...]


def parse(line: str) -> Point:
    _, *coordinates = line.split(",")
    return tuple(map(float, coordinates))


def manhattan(p: Point, q: Point) -> float:
    return sum(abs(a - b) for a, b in zip(p, q))


def medoids_of(sample: list[Point]) -> list[Point]:
    """Each round adds the point that most lowers the sample's total distance."""
    medoids: list[Point] = []
    gaps = [float("inf")] * len(sample)
    for _ in range(K):
        gaps, best = min(
            (([min(gap, manhattan(p, c)) for gap, p in zip(gaps, sample)], c) for c in sample),
            key=lambda option: sum(option[0]),
        )
        medoids.append(best)
    return medoids


def run(path: str, output: str, **options: Any) -> None:
    with open(path) as file:
        head = [parse(line) for line in islice(file, 1_000)]
    rng = random.Random(11)
    candidates = [medoids_of(rng.sample(head, min(SAMPLE, len(head)))) for _ in range(CANDIDATES)]

    def costs(path: str, line: str) -> Pairs:
        point = parse(line)
        for number, medoids in enumerate(candidates):
            yield number, min(manhattan(point, medoid) for medoid in medoids)

    totals = Job("cost of each set").map(costs).fold(agg.sum).run(path, **options).to_dict()
    chosen = candidates[min(totals, key=lambda number: totals[number])]

    def assign(path: str, line: str) -> Pairs:
        point = parse(line)
        distance, medoid = min((manhattan(point, medoid), medoid) for medoid in chosen)
        yield medoid, distance

    summary = {"points": agg.count, "mean distance": agg.mean, "radius": agg.max}
    Job("medoids").map(assign).fold(summary).run(path, output=output, **options)
