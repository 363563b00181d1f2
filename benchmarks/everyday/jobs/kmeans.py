"""Three rounds of k-means, and then the size and spread of each cluster."""

from itertools import islice
from typing import Any

from benchmarks.everyday.api import Fold, Job, Pairs, agg

K = 8
ROUNDS = 3
DIMENSIONS = 4

Point = list[float]


def parse(line: str) -> Point:
    return [float(x) for x in line.split(",")[1:]]


def squared_distance(p: Point, q: Point) -> float:
    return sum((a - b) ** 2 for a, b in zip(p, q))


def nearest(point: Point, centres: list[Point]) -> int:
    return min(range(len(centres)), key=lambda i: squared_distance(point, centres[i]))


centre_of = Fold(
    create=lambda: ([0.0] * DIMENSIONS, 0),
    add=lambda acc, point: ([s + x for s, x in zip(acc[0], point)], acc[1] + 1),
    merge=lambda a, b: ([s + t for s, t in zip(a[0], b[0])], a[1] + b[1]),
    finish=lambda acc: [s / acc[1] for s in acc[0]],
)


def improve(path: str, centres: list[Point], **options: Any) -> list[Point]:
    def assign(path: str, line: str) -> Pairs:
        point = parse(line)
        yield nearest(point, centres), point

    moved = Job("k-means").map(assign).fold(centre_of).run(path, **options).to_dict()
    return [moved.get(i, centre) for i, centre in enumerate(centres)]


def run(path: str, output: str, **options: Any) -> None:
    with open(path) as file:
        centres = [parse(line) for line in islice(file, K)]
    for _ in range(ROUNDS):
        centres = improve(path, centres, **options)

    def error(path: str, line: str) -> Pairs:
        point = parse(line)
        cluster = nearest(point, centres)
        yield cluster, squared_distance(point, centres[cluster])

    job = Job("clusters").map(error).fold({"points": agg.count, "spread": agg.mean})
    job.run(path, output=output, **options)
