"""Short random walks from every account, as sentences on which to train embeddings of a graph."""

import zlib
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count

WALKS = 2
LENGTH = 5


def edge(path: str, line: str) -> Pairs:
    if not line.startswith("#"):
        follower, followed = line.split()
        if follower != followed:
            yield int(follower), int(followed)


def neighbours(node: int, targets: Any) -> Pairs:
    yield node, sorted(set(targets))


def choose(number: int, walk: list[int], targets: list[int]) -> int:
    """A hash in place of a generator, so that every run takes the same walks."""
    return targets[zlib.crc32(f"{number}:{walk}".encode()) % len(targets)]


def set_out(node: int, targets: list[int]) -> Pairs:
    for number in range(WALKS):
        first = choose(number, [node], targets)
        yield first, (number, [node, first])


def advance(node: int, sides: Any) -> Pairs:
    (number, walk), targets = sides
    if targets is None:
        count("dead ends")
        following = walk[0]
    else:
        onward = [target for target in targets if target != walk[-2]]
        following = choose(number, walk, onward or targets)
    yield following, (number, [*walk, following])


def sentence(node: int, walker: Any) -> Pairs:
    number, walk = walker
    yield f"{walk[0]}/{number}", " ".join(map(str, walk))


def run(path: str, output: str, **options: Any) -> None:
    graph = Job("adjacency lists").map(edge).reduce(neighbours).run(path, **options)
    job = Job("random walks").map(set_out)
    for _ in range(LENGTH - 2):
        job = job.join(graph, how="left").map(advance)
    job.map(sentence).run(graph, output=output, **options)
