"""Mean-shift clustering: move seeds uphill to the peaks of density, and merge those that meet."""

import math
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

BANDWIDTH = 25.0
SEEDS = 16
ROUNDS = 3

Point = tuple[float, ...]


def parse(path: str, line: str) -> Pairs:
    name, *coordinates = line.split(",")
    yield int(name), tuple(map(float, coordinates))


def add_up(seed: int, parts: Any) -> Pairs:
    yield seed, [sum(column) for column in zip(*parts)]


def shift(points: Any, seeds: list[Point], **options: Any) -> list[Point]:
    """Each seed moves to the mean of the points around it, of which the near ones weigh more."""

    def pull(name: int, point: Point) -> Pairs:
        for i, seed in enumerate(seeds):
            distance = math.dist(point, seed)
            if distance < BANDWIDTH:
                weight = 1 - (distance / BANDWIDTH) ** 2
                yield i, [weight] + [weight * x for x in point]

    sums = Job("shift").map(pull).combine(add_up).reduce(add_up).run(points, **options)
    return [tuple(x / weight for x in totals) for _, (weight, *totals) in sorted(sums)]


def run(path: str, output: str, **options: Any) -> None:
    points = Job("points").map(parse).run(path, **options)
    first = Job("seeds").filter(lambda name, point: name < SEEDS).run(points, **options)
    seeds = [point for _, point in sorted(first)]
    for _ in range(ROUNDS):
        seeds = shift(points, seeds, **options)

    peaks: list[Point] = []
    for seed in seeds:
        if all(math.dist(seed, peak) > BANDWIDTH / 2 for peak in peaks):
            peaks.append(seed)

    def label(name: int, point: Point) -> Pairs:
        distance, i = min((math.dist(point, peak), i) for i, peak in enumerate(peaks))
        yield (f"cluster {i}" if distance < 1.5 * BANDWIDTH else "noise"), distance

    summary = {"points": agg.count, "mean_distance": agg.mean, "farthest": agg.max}
    Job("clusters").map(label).fold(summary).run(points, output=output, **options)
