"""For each film, the five that its viewers rated most alike, by cosine similarity."""

from itertools import combinations
from math import sqrt
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRSimilarFilms(MRJob):
    MIN_VIEWERS = 5

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_ratings, reducer=self.reducer_by_user),
            MRStep(mapper=self.mapper_film_pairs, reducer=self.reducer_similarity),
            MRStep(reducer=self.reducer_best),
        ]

    def mapper_ratings(self, _: None, line: str) -> Pairs:
        fields = line.split("::")
        if len(fields) == 4:  # movies.dat has three
            yield fields[0], (int(fields[1]), int(fields[2]))

    def reducer_by_user(self, user: str, ratings: Any) -> Pairs:
        yield user, sorted(ratings)

    def mapper_film_pairs(self, user: str, ratings: Any) -> Pairs:
        for (film1, stars1), (film2, stars2) in combinations(ratings, 2):
            if film1 != film2:
                yield (film1, film2), (stars1, stars2)

    def reducer_similarity(self, films: Any, rating_pairs: Any) -> Pairs:
        n = xx = yy = xy = 0
        for x, y in rating_pairs:
            xx += x * x
            yy += y * y
            xy += x * y
            n += 1
        if n >= self.MIN_VIEWERS:
            score = xy / (sqrt(xx) * sqrt(yy))
            yield films[0], (score, n, films[1])
            yield films[1], (score, n, films[0])

    def reducer_best(self, film: int, others: Any) -> Pairs:
        yield film, sorted(others, reverse=True)[:5]
