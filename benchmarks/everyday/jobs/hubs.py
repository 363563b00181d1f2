"""Hubs and authorities (HITS): the accounts that good curators follow."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

ROUNDS = 3


def follows(path: str, line: str) -> Pairs:
    if line.startswith("#"):
        return
    follower, followed = map(int, line.split())
    if follower != followed:
        yield follower, followed


def backwards(path: str, line: str) -> Pairs:
    for follower, followed in follows(path, line):
        yield followed, follower


def neighbours(node: int, others: Any) -> Pairs:
    yield node, sorted(set(others))


def spread(node: int, sides: Any) -> Pairs:
    others, score = sides
    for other in others:
        yield other, score


def run(path: str, output: str, **options: Any) -> None:
    following = Job("following").map(follows).reduce(neighbours).run(path, **options)
    followers = Job("followers").map(backwards).reduce(neighbours).run(path, **options)

    def propagate(scores: dict[int, float], links: Any) -> dict[int, float]:
        step = Job("propagate").join(scores).map(spread).fold(agg.sum)
        totals = step.run(links, **options).to_dict()
        highest = max(totals.values())
        return {node: total / highest for node, total in totals.items()}

    hubs = {node: 1.0 for node, _ in following}
    for _ in range(ROUNDS):
        authorities = propagate(hubs, following)
        hubs = propagate(authorities, followers)

    def describe(node: int, sides: Any) -> Pairs:
        fans, authority = sides
        yield node, {"authority": authority, "hub": hubs.get(node, 0.0), "followers": len(fans)}

    best = (
        Job("authorities")
        .join(authorities)
        .map(describe)
        .top(100, by=lambda node, scores: (scores["authority"], node))
    )
    best.run(followers, output=output, **options)
