"""Breadth-first search from a few accounts: how many others are one, two, ... hops away."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, from_pairs

SEEDS = [0, 1, 2, 3, 4]
MAX_HOPS = 6
ORDERED = True


def edge(_: str, line: str) -> Pairs:
    if not line.startswith("#"):
        a, b = line.split("\t")
        yield int(a), int(b)


def visit(node: int, joined: Any) -> Pairs:
    distance, neighbours = joined
    yield node, distance
    for neighbour in neighbours or ():
        yield neighbour, distance + 1


def run(path: str, output: str, **options: Any) -> None:
    graph = Job().map(edge).reduce(lambda node, out: [(node, sorted(set(out)))])
    expand = Job("one hop").join(graph.run(path, **options), how="left").map(visit).fold(agg.min)

    reached: Any = from_pairs([(seed, 0) for seed in SEEDS])
    for _ in range(MAX_HOPS):
        reached = expand.run(reached, **options)

    levels = Job().map(lambda node, distance: [(distance, 1)]).fold(agg.sum).sort()
    levels.run(reached, output=output, **options)
