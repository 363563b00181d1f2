"""The hundred commonest words that are not stop words."""

import heapq
import string
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

STOP_WORDS = {"the", "of", "and", "to", "a", "in", "is", "that", "it", "was", "for", "on", "with"}


class MRCommonWords(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--how-many", type=int, default=100)
        self.add_passthru_arg("--min-length", type=int, default=3)

    def mapper_words(self, _: None, line: str) -> Pairs:
        text = line.split("\t", 1)[1]
        for token in text.lower().split():
            word = token.strip(string.punctuation)
            if len(word) >= self.options.min_length and word not in STOP_WORDS:
                yield word, 1

    def combiner_count(self, word: str, counts: Any) -> Pairs:
        yield word, sum(counts)

    def reducer_count(self, word: str, counts: Any) -> Pairs:
        yield None, (sum(counts), word)

    def reducer_top(self, _: None, counted: Any) -> Pairs:
        for count, word in heapq.nlargest(self.options.how_many, counted):
            yield word, count

    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper=self.mapper_words, combiner=self.combiner_count, reducer=self.reducer_count
            ),
            MRStep(reducer=self.reducer_top),
        ]
