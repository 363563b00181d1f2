"""The mean rating of each genre in each decade, with the films looked up in a dict."""

from pathlib import Path
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

ORDERED = True


def load_movies(path: Path) -> dict[int, tuple[int, list[str]]]:
    movies = {}
    with open(path, encoding="utf-8") as f:
        for line in f:
            movie_id, title, genres = line.rstrip("\n").split("::")
            year = int(title[-5:-1])
            movies[int(movie_id)] = (year, genres.split("|"))
    return movies


def run(folder: str, output: str, **options: Any) -> None:
    movies = load_movies(Path(folder) / "movies.dat")

    def by_genre(_: str, line: str) -> Pairs:
        _user, movie_id, rating, _timestamp = line.split("::")
        year, genres = movies[int(movie_id)]
        for genre in genres:
            yield (genre, year // 10 * 10), float(rating)

    job = Job().map(by_genre).fold({"ratings": agg.count, "mean": agg.mean}).sort()
    job.run(str(Path(folder) / "ratings.dat"), output=output, **options)
