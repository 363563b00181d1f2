"""The friends that each two friends have in common."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs


def both_ways(path: str, line: str) -> Pairs:
    if line.startswith("#"):
        return
    a, b = (int(node) for node in line.split("\t"))
    if a != b:
        yield a, b
        yield b, a


def share_friends(person: int, neighbours: Any) -> Pairs:
    friends = sorted(set(neighbours))
    for friend in friends:
        yield (min(person, friend), max(person, friend)), friends


def in_common(pair: tuple[int, int], lists: Any) -> Pairs:
    mine, theirs = lists
    common = set(mine) & set(theirs)
    if common:
        yield pair, sorted(common)


job = Job("mutual friends").map(both_ways).reduce(share_friends).reduce(in_common)
