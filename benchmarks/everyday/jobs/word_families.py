"""Strip the endings from words, and list the forms that share a stem, for a search engine."""

import string
import unicodedata
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

ENDINGS = ["ation", "ness", "ing", "est", "ed", "er", "es", "en", "ly", "a", "e", "o", "s"]
MIN_STEM = 3


def without_accents(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def stem(word: str) -> str:
    word = without_accents(word)
    for ending in ENDINGS:
        if word.endswith(ending) and len(word) - len(ending) >= MIN_STEM:
            word = word[: -len(ending)]
            break
    if len(word) > MIN_STEM and word[-1] == word[-2]:
        word = word[:-1]
    return word


class MRWordFamilies(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--min-forms", type=int, default=2)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_words, combiner=self.combiner_add, reducer=self.reducer_stem),
            MRStep(reducer=self.reducer_family),
        ]

    def mapper_words(self, _: None, line: str) -> Pairs:
        text = line.split("\t", 1)[1]
        for token in text.split():
            word = token.strip(string.punctuation).casefold()
            if len(word) > MIN_STEM and word.isalpha():
                yield word, 1

    def combiner_add(self, word: str, counts: Any) -> Pairs:
        yield word, sum(counts)

    def reducer_stem(self, word: str, counts: Any) -> Pairs:
        yield stem(word), (word, sum(counts))

    def reducer_family(self, root: str, values: Any) -> Pairs:
        forms = sorted(values, key=lambda form: (-form[1], form[0]))
        if len(forms) < self.options.min_forms:
            self.increment_counter("stems", "too few forms")
            return
        total = sum(uses for _, uses in forms)
        yield root, {"head": forms[0][0], "also": [word for word, _ in forms[1:]], "uses": total}
