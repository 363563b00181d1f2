"""Fuzzy c-means, in which a point belongs a little to every cluster, and where clusters overlap."""

import math
from functools import partial
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

FUZZINESS = 2.0
ROUNDS = 3
CLEAR = 0.6
START = [
    [-25.0, -25.0, 0.0, 0.0],
    [25.0, 25.0, 0.0, 0.0],
    [0.0, 0.0, -25.0, 25.0],
    [0.0, 0.0, 25.0, -25.0],
    [25.0, -25.0, 25.0, 25.0],
]


def parse(line: str) -> list[float]:
    return [float(field) for field in line.split(",")[1:]]


def memberships(point: list[float], centres: list[list[float]]) -> list[float]:
    power = 2 / (FUZZINESS - 1)
    pulls = [1 / max(math.dist(point, centre), 1e-9) ** power for centre in centres]
    total = sum(pulls)
    return [pull / total for pull in pulls]


def weigh(path: str, line: str, centres: list[list[float]]) -> Pairs:
    point = parse(line)
    for cluster, membership in enumerate(memberships(point, centres)):
        weight = membership**FUZZINESS
        yield cluster, (weight, [weight * x for x in point])


def add_up(cluster: int, parts: Any) -> Pairs:
    total, sums = 0.0, [0.0] * len(START[0])
    for weight, vector in parts:
        total += weight
        for axis, x in enumerate(vector):
            sums[axis] += x
    yield cluster, (total, sums)


def label(path: str, line: str, centres: list[list[float]]) -> Pairs:
    shares = memberships(parse(line), centres)
    first, second = sorted(range(len(shares)), key=lambda i: shares[i], reverse=True)[:2]
    if shares[first] >= CLEAR:
        yield f"cluster {first}", shares[first]
    else:
        yield f"between {min(first, second)} and {max(first, second)}", shares[first]


def run(path: str, output: str, **options: Any) -> None:
    centres = START
    for number in range(ROUNDS):
        step = Job(f"round {number}").map(partial(weigh, centres=centres))
        totals = step.combine(add_up).reduce(add_up).run(path, **options)
        centres = [[x / weight for x in sums] for _, (weight, sums) in sorted(totals)]

    job = (
        Job("fuzzy clusters")
        .map(partial(label, centres=centres))
        .fold({"points": agg.count, "membership": agg.mean})
    )
    job.run(path, output=output, **options)
