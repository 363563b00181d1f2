"""How often each number of stars was given, in a file laid out like MovieLens's u.data."""

from collections.abc import Iterator

from daskmr.mrjob.job import MRJob


class RatingsHistogram(MRJob):
    def mapper(self, _: None, line: str) -> Iterator[tuple[int, int]]:
        _user, _movie, stars, _time = line.split("\t")
        yield int(stars), 1

    def reducer(self, stars: int, counts: Iterator[int]) -> Iterator[tuple[int, int]]:
        yield stars, sum(counts)


if __name__ == "__main__":
    import sys

    from sample_data import arguments_or, ratings

    with arguments_or("u.data", ratings) as sys.argv[1:]:
        RatingsHistogram.run()
