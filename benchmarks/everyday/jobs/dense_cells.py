"""Bin points on a grid, smooth the counts over neighbouring cells, and keep the densest."""

import math

from benchmarks.everyday.api import Job, Pairs, agg

CELL = 0.5
ORDERED = True


def to_cell(_: str, line: str) -> Pairs:
    coords = [float(v) for v in line.split(",")[1:]]
    yield (math.floor(coords[0] / CELL), math.floor(coords[1] / CELL)), 1


def blur(cell: tuple[int, int], n: int) -> Pairs:
    x, y = cell
    for dx in (-1, 0, 1):
        for dy in (-1, 0, 1):
            yield (x + dx, y + dy), n * (2 - abs(dx)) * (2 - abs(dy))


binned = Job("density").map(to_cell).fold(agg.count)
job = binned.map(blur).fold(agg.sum).top(500, by=lambda cell, weight: (weight, cell))
