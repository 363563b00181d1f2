"""The viewers who rate furthest below everyone else, by joining ratings with each film's mean."""

import os
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

MIN_RATINGS = 10


def parse(_: str, line: str) -> Pairs:
    user, film, stars = line.split("::")[:3]
    yield int(film), (int(user), int(stars))


def difference(film: int, joined: Any) -> Pairs:
    (user, stars), film_mean = joined
    yield user, film_mean - stars


def regulars(user: int, stats: dict[str, Any]) -> Pairs:
    if stats["n"] >= MIN_RATINGS:
        yield user, stats["below"]


def run(folder: str, output: str, **options: Any) -> None:
    path = os.path.join(folder, "ratings.dat")
    ratings = Job().map(parse)
    means = ratings.map(lambda film, r: [(film, r[1])]).fold(agg.mean).run(path, **options)
    critics = (
        ratings.join(means)
        .map(difference)
        .fold({"n": agg.count, "below": agg.mean})
        .map(regulars)
        .top(100)
    )
    critics.run(path, output=output, **options)
