"""The five words that best describe each document, by TF-IDF."""

import math
import re
from collections import Counter
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRKeywords(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--documents", type=int, default=1_000_000, help="corpus size")

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_frequencies, reducer=self.reducer_scores),
            MRStep(reducer=self.reducer_best),
        ]

    def mapper_frequencies(self, _: None, line: str) -> Pairs:
        doc_id, _tab, text = line.partition("\t")
        words = re.findall(r"\w+", text.lower())
        for word, n in Counter(words).items():
            yield word, (doc_id, n / len(words))

    def reducer_scores(self, word: str, frequencies: Any) -> Pairs:
        docs = list(frequencies)
        idf = math.log(self.options.documents / len(docs))
        for doc_id, tf in docs:
            yield doc_id, (tf * idf, word)

    def reducer_best(self, doc_id: str, scores: Any) -> Pairs:
        best = sorted(scores, reverse=True)[:5]
        yield doc_id, [(word, round(score, 4)) for score, word in best]
