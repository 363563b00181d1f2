"""Three rounds of spreading the least label through a graph, and the sizes of the groups."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

ROUNDS = 3


def both_ways(path: str, line: str) -> Pairs:
    if line.startswith("#"):
        return
    a, b = map(int, line.split())
    yield a, b
    yield b, a


def start(node: int, neighbours: Any) -> Pairs:
    yield node, (node, sorted(set(neighbours)))


def send(node: int, state: tuple[int, list[int]]) -> Pairs:
    label, neighbours = state
    yield node, (label, neighbours)
    for other in neighbours:
        yield other, (label, None)


def receive(node: int, messages: Any) -> Pairs:
    best, neighbours = node, []
    for label, links in messages:
        best = min(best, label)
        if links is not None:
            neighbours = links
    yield node, (best, neighbours)


def run(path: str, output: str, **options: Any) -> None:
    graph = Job("adjacency").map(both_ways).reduce(start).run(path, **options)
    spread = Job("spread").map(send).reduce(receive)
    for _ in range(ROUNDS):
        graph = spread.run(graph, **options)
    sizes = Job("sizes").map(lambda node, state: [(state[0], 1)]).fold(agg.sum)
    sizes.run(graph, output=output, **options)
