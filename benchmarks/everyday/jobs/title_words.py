"""Join films to their ratings, to find the words in a title that go with the most stars."""

import heapq
import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

YEAR = re.compile(r"\s*\(\d{4}\)$")
PRIOR_STARS = 3.2
PRIOR_VOTES = 25
MIN_FILMS = 2
BEST = 20


class MRTitleWords(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_tag, reducer=self.reducer_join),
            MRStep(reducer=self.reducer_score),
            MRStep(reducer=self.reducer_best),
        ]

    def mapper_tag(self, _: None, line: str) -> Pairs:
        fields = line.split("::")
        if len(fields) == 3:
            film, title, genres = fields
            yield film, ("film", title, genres.split("|"))
        elif len(fields) == 4:
            yield fields[1], ("rating", int(fields[2]))
        else:
            self.increment_counter("input", "malformed lines")

    def reducer_join(self, film: str, records: Any) -> Pairs:
        title, genres, stars = None, [], []
        for record in records:
            if record[0] == "film":
                _, title, genres = record
            else:
                stars.append(record[1])
        if title is None or not stars:
            return
        score = (sum(stars) + PRIOR_STARS * PRIOR_VOTES) / (len(stars) + PRIOR_VOTES)
        for word in set(YEAR.sub("", title).lower().split()):
            for genre in genres:
                yield (genre, word), (score, title)

    def reducer_score(self, key: Any, values: Any) -> Pairs:
        genre, word = key
        films = sorted(values)
        if len(films) >= MIN_FILMS:
            mean = sum(score for score, _ in films) / len(films)
            yield genre, (mean, word, len(films), films[-1][1])

    def reducer_best(self, genre: str, words: Any) -> Pairs:
        for rank, (mean, word, films, best) in enumerate(heapq.nlargest(BEST, words), start=1):
            yield (genre, rank), {"word": word, "stars": mean, "films": films, "best": best}
