"""k-means on the columns x and y of a CSV file: one job a round, until the centres stand still."""

import math
from collections.abc import Iterator
from typing import Any

from daskmr import Fold, Job, read_csv

Point = tuple[float, float]
Sums = tuple[float, float, int]

K = 3
TOLERANCE = 1e-4


def parse(path: str, row: dict[str, Any]) -> Iterator[tuple[None, Point]]:
    yield None, (float(row["x"]), float(row["y"]))


def add(sums: Sums, point: Point) -> Sums:
    return sums[0] + point[0], sums[1] + point[1], sums[2] + 1


def merge(a: Sums, b: Sums) -> Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


centroid = Fold(lambda: (0.0, 0.0, 0), add, merge, lambda s: (s[0] / s[2], s[1] / s[2]))
parsing = Job("parse").map(parse)


def farthest_from(centres: list[Point]) -> Job:
    """Starting from points that lie far apart keeps two centres out of one cluster."""

    def gap(_: None, point: Point) -> float:
        return min(math.dist(point, centre) for centre in centres)

    return Job("farthest point").top(1, by=gap)


def one_round(centres: list[Point]) -> Job:
    def nearest(_: None, point: Point) -> Iterator[tuple[int, Point]]:
        distances = [math.dist(point, centre) for centre in centres]
        yield distances.index(min(distances)), point

    return Job("k-means").map(nearest).fold(centroid)


def cluster(source: object) -> list[Point]:
    # Parsed once. Each round reads this result where it lies.
    points = parsing.run(source)
    centres: list[Point] = [next(iter(points))[1]]
    while len(centres) < K:
        centres += [point for _, point in farthest_from(centres).run(points)]
    while True:
        means = one_round(centres).run(points).to_dict()
        before, centres = centres, [means.get(n, centre) for n, centre in enumerate(centres)]
        if max(map(math.dist, before, centres)) < TOLERANCE:
            return sorted(centres)


if __name__ == "__main__":
    import sample_data

    with sample_data.arguments_or("points.csv", sample_data.points) as paths:
        for x, y in cluster(read_csv(paths)):
            print(f"{x:.3f}\t{y:.3f}")
