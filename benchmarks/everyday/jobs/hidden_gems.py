"""The best little-seen film of each year, from a reduce-side join of titles and ratings."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

TITLE = re.compile(r"(.*) \((\d{4})\)$")


class MRHiddenGems(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--fewest", type=int, default=10)
        self.add_passthru_arg("--most", type=int, default=100)

    def mapper_either(self, _: None, line: str) -> Pairs:
        fields = line.split("::")
        if len(fields) == 4:
            yield fields[1], int(fields[2])
        elif match := TITLE.match(fields[1]):
            yield fields[0], {"title": match.group(1), "year": int(match.group(2))}

    def reducer_join(self, film_id: str, values: Any) -> Pairs:
        film = None
        stars = []
        for value in values:
            if isinstance(value, dict):
                film = value
            else:
                stars.append(value)
        if film and self.options.fewest <= len(stars) <= self.options.most:
            yield film["year"], (sum(stars) / len(stars), len(stars), film["title"])

    def reducer_best(self, year: int, films: Any) -> Pairs:
        mean, ratings, title = max(films)
        yield year, {"title": title, "mean": mean, "ratings": ratings}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_either, reducer=self.reducer_join),
            MRStep(reducer=self.reducer_best),
        ]
