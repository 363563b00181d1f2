"""Build a search box's suggestions: the five words in most documents for each prefix."""

import string
import unicodedata
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

SUGGESTIONS = 5
LONGEST_PREFIX = 6


def without_accents(word: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


class MRAutocomplete(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.get_words, combiner=self.sum_counts, reducer=self.sum_counts),
            MRStep(mapper=self.get_prefixes, reducer=self.pick_best),
        ]

    def get_words(self, _: None, line: str) -> Pairs:
        body = line.partition("\t")[2]
        words = {token.strip(string.punctuation).lower() for token in body.split()}
        for word in words:
            if len(word) >= 4:
                yield word, 1

    def sum_counts(self, word: str, counts: Any) -> Pairs:
        yield word, sum(counts)

    def get_prefixes(self, word: str, documents: int) -> Pairs:
        if documents < 2:
            return
        typed = without_accents(word)
        for end in range(2, min(len(typed), LONGEST_PREFIX) + 1):
            yield typed[:end], (word, documents)

    def pick_best(self, prefix: str, candidates: Any) -> Pairs:
        ranked = sorted(candidates, key=lambda pair: (-pair[1], pair[0]))
        yield prefix, [word for word, _ in ranked[:SUGGESTIONS]]
