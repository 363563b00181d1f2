"""Movies in rising order of their number of ratings, from a file laid out like u.data."""

from collections.abc import Iterator

from daskmr.mrjob.job import MRJob
from daskmr.mrjob.step import MRStep


class MoviesByRatings(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.one_for_movie, combiner=self.subtotal, reducer=self.to_one_list),
            MRStep(reducer=self.in_order),
        ]

    def one_for_movie(self, _: None, line: str) -> Iterator[tuple[int, int]]:
        yield int(line.split("\t")[1]), 1

    def subtotal(self, movie: int, counts: Iterator[int]) -> Iterator[tuple[int, int]]:
        yield movie, sum(counts)

    def to_one_list(self, movie: int, counts: Iterator[int]) -> Iterator[tuple[None, list[int]]]:
        yield None, [sum(counts), movie]

    def in_order(self, _: None, totals: Iterator[list[int]]) -> Iterator[tuple[int, int]]:
        for total, movie in sorted(totals):
            yield movie, total


if __name__ == "__main__":
    import sys

    from sample_data import arguments_or, ratings

    with arguments_or("u.data", ratings) as sys.argv[1:]:
        MoviesByRatings.run()
