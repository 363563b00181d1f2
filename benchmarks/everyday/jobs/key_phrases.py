"""Pick each article's key phrases with RAKE, and list those that several articles have."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

PUNCTUATION = re.compile(r"[.,;:!?]")
STOP_WORDS = {
    *("a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "from", "have", "in"),
    *("is", "it", "not", "of", "on", "or", "that", "the", "this", "to", "was", "with"),
}


def candidates(text: str) -> Iterator[tuple[str, ...]]:
    """The runs of up to three words between stop words and punctuation."""
    for clause in PUNCTUATION.split(text.lower()):
        for is_stop, words in groupby(clause.split(), key=lambda word: word in STOP_WORDS):
            phrase = tuple(words)
            if not is_stop and len(phrase) <= 3:
                yield phrase


class MRKeyPhrases(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--phrases", type=int, default=5, help="to keep of each article")

    def extract_mapper(self, _: None, line: str) -> Pairs:
        doc, text = line.split("\t", 1)
        phrases = list(candidates(text))
        frequency: Counter[str] = Counter()
        degree: Counter[str] = Counter()
        for phrase in phrases:
            for word in phrase:
                frequency[word] += 1
                degree[word] += len(phrase)
        scores = {" ".join(p): sum(degree[word] / frequency[word] for word in p) for p in phrases}
        best = sorted(scores.items(), key=lambda item: (-item[1], item[0]))
        for name, score in best[: self.options.phrases]:
            yield name, (score, doc)

    def summary_reducer(self, phrase: str, mentions: Any) -> Pairs:
        mentions = list(mentions)
        if len(mentions) > 1:
            mean = sum(score for score, _ in mentions) / len(mentions)
            yield phrase, {"articles": len(mentions), "score": mean, "see": max(mentions)[1]}

    def steps(self) -> list[MRStep]:
        return [MRStep(mapper=self.extract_mapper, reducer=self.summary_reducer)]
