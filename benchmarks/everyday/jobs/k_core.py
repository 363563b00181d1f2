"""Towards a graph's k-core: drop the users with few contacts, a few times, and see who is left."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

K = 7
ROUNDS = 3


def both_ways(path: str, line: str) -> Pairs:
    if line.startswith("#"):
        return
    a, b = map(int, line.split())
    if a != b:
        yield a, b
        yield b, a


def peel(user: int, contacts: Any) -> Pairs:
    """A user who stays tells each contact so. One who goes is not heard from again."""
    contacts = set(contacts)
    if len(contacts) >= K:
        for contact in contacts:
            yield contact, user


def run(path: str, output: str, **options: Any) -> None:
    edges: Any = Job("edges").map(both_ways).reduce(peel).run(path, **options)
    for _ in range(ROUNDS - 1):
        edges = Job("peel").reduce(peel).run(edges, **options)
    core = Job("core").fold(agg.count).filter(lambda user, degree: degree >= K)
    core.run(edges, output=output, **options)
