"""The thousand commonest pairs of neighbouring words."""

import re

from benchmarks.everyday.api import Job, Pairs, agg

ORDERED = True


def bigrams(path: str, line: str) -> Pairs:
    text = line.split("\t", 1)[1]
    words = re.findall(r"\w+", text.lower())
    for i in range(len(words) - 1):
        yield words[i] + " " + words[i + 1], 1


job = Job("bigrams").map(bigrams).fold(agg.sum).top(1000, by=lambda bigram, n: (n, bigram))
