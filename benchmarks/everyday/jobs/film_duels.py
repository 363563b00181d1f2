"""A league table of films, in which two films play a match among the users who rated both."""

import os
from itertools import combinations
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

MIN_VOTERS = 5
POINTS = {"won": 3, "drawn": 1, "lost": 0}

ORDERED = True


def by_user(path: str, line: str) -> Pairs:
    user, film, stars, when = map(int, line.split("::"))
    yield user, (when, film, stars)


def ballots(user: int, ratings: Any) -> Pairs:
    latest = {film: stars for _, film, stars in sorted(ratings)}
    for home, away in combinations(sorted(latest), 2):
        if latest[home] != latest[away]:
            yield (home, away), 1 if latest[home] > latest[away] else -1


def results(match: tuple[int, int], votes: dict[str, int]) -> Pairs:
    home, away = match
    margin = votes["margin"]
    if margin == 0:
        yield home, ("drawn", 0)
        yield away, ("drawn", 0)
    else:
        winner, loser = (home, away) if margin > 0 else (away, home)
        yield winner, ("won", abs(margin))
        yield loser, ("lost", -abs(margin))


def standing(film: int, matches: Any) -> Pairs:
    row = {"points": 0, "won": 0, "drawn": 0, "lost": 0, "difference": 0}
    for outcome, margin in matches:
        row[outcome] += 1
        row["points"] += POINTS[outcome]
        row["difference"] += margin
    yield film, row


def run(folder: str, output: str, **options: Any) -> None:
    titles = {}
    with open(os.path.join(folder, "movies.dat"), encoding="utf-8") as file:
        for line in file:
            film, title, _ = line.split("::")
            titles[int(film)] = title

    job = (
        Job("film duels")
        .map(by_user)
        .reduce(ballots)
        .fold({"voters": agg.count, "margin": agg.sum})
        .filter(lambda match, votes: votes["voters"] >= MIN_VOTERS)
        .map(results)
        .reduce(standing)
        .top(100, by=lambda film, row: (row["points"], row["difference"], film))
        .map(lambda film, row: [(titles[film], row)])
    )
    job.run(os.path.join(folder, "ratings.dat"), output=output, **options)
