"""Heaps' law: how the number of distinct words grows as more of a corpus is read."""

import math
import string
from statistics import linear_regression
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

ARTICLES_PER_POINT = 500
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class VocabularyGrowth(MRJob):
    def mapper_words(self, _: None, line: str) -> Pairs:
        name, text = line.split("\t", 1)
        point = int(name.removeprefix("doc")) // ARTICLES_PER_POINT
        words = text.lower().translate(NO_PUNCTUATION).split()
        yield ("length", point), len(words)
        for word in set(words):
            yield ("word", word), point

    def combiner_words(self, key: Any, values: Any) -> Pairs:
        yield key, sum(values) if key[0] == "length" else min(values)

    def reducer_words(self, key: Any, values: Any) -> Pairs:
        if key[0] == "length":
            yield key[1], (sum(values), 0)
        else:
            yield min(values), (0, 1)

    def reducer_points(self, point: int, counts: Any) -> Pairs:
        tokens, new_words = map(sum, zip(*counts))
        yield None, (point, tokens, new_words)

    def reducer_curve(self, _: None, points: Any) -> Pairs:
        read = known = 0
        xs, ys = [], []
        for point, tokens, new_words in sorted(points):
            read += tokens
            known += new_words
            xs.append(math.log(read))
            ys.append(math.log(known))
            yield f"from doc{point * ARTICLES_PER_POINT}", {"tokens": read, "words": known}
        if len(xs) > 1:
            slope, intercept = linear_regression(xs, ys)
            yield "fit", {"k": math.exp(intercept), "beta": slope}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper=self.mapper_words, combiner=self.combiner_words, reducer=self.reducer_words
            ),
            MRStep(reducer=self.reducer_points),
            MRStep(reducer=self.reducer_curve),
        ]
