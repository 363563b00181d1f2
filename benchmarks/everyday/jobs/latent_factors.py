"""Factorise the ratings by alternating least squares, and list the films that fit the worst."""

import math
import os
import random
from typing import Any

import numpy as np

from benchmarks.everyday.api import Job, Pairs, agg

RANK = 4
ROUNDS = 2
PENALTY = 0.1
FEWEST_RATINGS = 20

Factors = dict[int, Any]


def parse_film(path: str, line: str) -> Pairs:
    film, title, _genres = line.split("::")
    yield int(film), title


def parse_rating(path: str, line: str) -> Pairs:
    user, film, stars, _time = line.split("::")
    yield int(user), (int(film), int(stars))


def by_film(user: int, rating: tuple[int, int]) -> Pairs:
    film, stars = rating
    yield film, (user, stars)


def first_guess(film: int) -> Any:
    rng = random.Random(film)
    return np.array([rng.uniform(0.1, 1) for _ in range(RANK)])


def solver(fixed: Factors) -> Any:
    """A reducer that fits one side's factors by ridge regression on those of the other."""

    def solve(key: int, ratings: Any) -> Pairs:
        others, stars = zip(*ratings)
        x = np.array([fixed[other] for other in others])
        gram = x.T @ x + PENALTY * len(stars) * np.eye(RANK)
        yield key, np.linalg.solve(gram, x.T @ np.array(stars))

    return solve


def describe(film: int, sides: Any) -> Pairs:
    errors, title = sides
    yield film, {"title": title, "ratings": errors["n"], "rmse": math.sqrt(errors["mse"])}


def run(folder: str, output: str, **options: Any) -> None:
    titles = Job("titles").map(parse_film).run(os.path.join(folder, "movies.dat"), **options)
    ratings = Job("ratings").map(parse_rating).run(os.path.join(folder, "ratings.dat"), **options)

    films = {film: first_guess(film) for film, _ in titles}
    for _ in range(ROUNDS):
        fit_users = Job("users").reduce(solver(films), sort_values=True)
        users = fit_users.run(ratings, **options).to_dict()
        fit_films = Job("films").map(by_film).reduce(solver(users), sort_values=True)
        films = fit_films.run(ratings, **options).to_dict()

    def squared_error(user: int, rating: tuple[int, int]) -> Pairs:
        film, stars = rating
        yield film, (stars - float(users[user] @ films[film])) ** 2

    worst = (
        Job("worst fits")
        .map(squared_error)
        .fold({"n": agg.count, "mse": agg.mean})
        .filter(lambda film, errors: errors["n"] >= FEWEST_RATINGS)
        .join(titles)
        .map(describe)
        .top(100, by=lambda film, fit: (fit["rmse"], film))
    )
    worst.run(ratings, output=output, **options)
