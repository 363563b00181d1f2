"""Join ratings with the films' years, find the decade that each user likes best, and count them."""

import re
from collections import defaultdict
from statistics import fmean
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

YEAR = re.compile(r"\((\d{4})\)$")


class MRFavouriteDecades(MRJob):
    def tag_mapper(self, _: None, line: str) -> Pairs:
        fields = line.split("::")
        if len(fields) == 4:
            user, film, stars, _time = fields
            yield film, ("rating", user, int(stars))
        elif found := YEAR.search(fields[1]):
            yield fields[0], ("year", int(found.group(1)))

    def join_reducer(self, film: str, values: Any) -> Pairs:
        year, ratings = None, []
        for value in values:
            if value[0] == "year":
                year = value[1]
            else:
                ratings.append(value[1:])
        if year is None:
            self.increment_counter("ratings", "of unknown films", len(ratings))
            return
        decade = f"{year // 10 * 10}s"
        for user, stars in ratings:
            yield user, (decade, stars)

    def favourite_reducer(self, user: str, ratings: Any) -> Pairs:
        by_decade = defaultdict(list)
        for decade, stars in ratings:
            by_decade[decade].append(stars)
        means = {decade: fmean(stars) for decade, stars in by_decade.items() if len(stars) >= 2}
        if len(means) >= 2:
            favourite = max(sorted(means), key=lambda decade: means[decade])
            yield favourite, means[favourite] - fmean(means.values())

    def summary_reducer(self, decade: str, margins: Any) -> Pairs:
        margins = list(margins)
        yield decade, {"fans": len(margins), "extra_stars": fmean(margins)}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.tag_mapper, reducer=self.join_reducer),
            MRStep(reducer=self.favourite_reducer),
            MRStep(reducer=self.summary_reducer),
        ]
