"""For each movie, those that the same people rate alike. The input is laid out like u.data."""

import heapq
import math
from collections.abc import Iterator
from itertools import combinations

from daskmr.mrjob.job import MRJob
from daskmr.mrjob.step import MRStep

#: For two movies, over those who rated both: their number, and the sums of a*b, a*a and b*b.
Sums = list[float]


class SimilarMovies(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--least-viewers", type=int, default=10, metavar="N")

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.by_user, reducer=self.pairs_of_movies),
            MRStep(combiner=self.add_up, reducer=self.similarity),
            MRStep(reducer=self.best_three),
        ]

    def by_user(self, _: None, line: str) -> Iterator[tuple[str, list[int]]]:
        user, movie, stars, _time = line.split("\t")
        yield user, [int(movie), int(stars)]

    def pairs_of_movies(
        self, user: str, ratings: Iterator[list[int]]
    ) -> Iterator[tuple[list[int], Sums]]:
        rated = sorted(ratings)
        # Each rating counts by how far it lies from this user's usual one.
        usual = sum(stars for _, stars in rated) / len(rated)
        liking = [(movie, stars - usual) for movie, stars in rated]
        for (one, a), (other, b) in combinations(liking, 2):
            yield [one, other], [1, a * b, a * a, b * b]

    def add_up(self, movies: list[int], parts: Iterator[Sums]) -> Iterator[tuple[list[int], Sums]]:
        yield movies, [sum(column) for column in zip(*parts)]

    def similarity(
        self, movies: list[int], parts: Iterator[Sums]
    ) -> Iterator[tuple[int, tuple[float, int]]]:
        viewers, ab, aa, bb = map(sum, zip(*parts))
        if viewers >= self.options.least_viewers and aa and bb:
            cosine = round(ab / math.sqrt(aa * bb), 3)
            yield movies[0], (cosine, movies[1])
            yield movies[1], (cosine, movies[0])

    def best_three(
        self, movie: int, scored: Iterator[tuple[float, int]]
    ) -> Iterator[tuple[int, list[tuple[int, float]]]]:
        yield movie, [(other, cosine) for cosine, other in heapq.nlargest(3, scored)]


if __name__ == "__main__":
    import sys

    from sample_data import arguments_or, ratings

    with arguments_or("u.data", ratings) as sys.argv[1:]:
        SimilarMovies.run()
