"""The mean sentiment of English posts in each hour, scored with a list of words."""

import json
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

# The posts' words are made up, and so are these.
LEXICON = """
🎉 3, have 1, with 1, bela 2, mira 2, sola 3, lilo 1, nava 2, rosa 2, tali 1,
not -2, but -1, gogo -1, dodo -2, muna -2, zuka -3, kaka -3, noha -1, unde -2, stor -1
"""


class MRHourlyMood(MRJob):
    def mapper_init(self) -> None:
        self.scores = {}
        for entry in LEXICON.split(","):
            word, score = entry.split()
            self.scores[word] = int(score)

    def mapper(self, _: None, line: str) -> Pairs:
        try:
            post = json.loads(line)
            if post["lang"] != "en":
                return
            text = post["text"].lower()
        except (ValueError, KeyError):
            return
        for mark in ".,!?":
            text = text.replace(mark, " ")
        score = sum(self.scores.get(word, 0) for word in text.split())
        yield post["created_at"][:13], (score, 1)

    def combiner(self, hour: str, values: Any) -> Pairs:
        values = list(values)
        yield hour, (sum(v[0] for v in values), sum(v[1] for v in values))

    def reducer(self, hour: str, values: Any) -> Pairs:
        values = list(values)
        yield hour, sum(v[0] for v in values) / sum(v[1] for v in values)
