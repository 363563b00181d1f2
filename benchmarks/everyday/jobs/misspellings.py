"""Rare words that are one dropped letter or one swap away from a common word."""

import string
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

RARE = 3
COMMON = 25
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(_: str, line: str) -> Pairs:
    _doc, text = line.split("\t")
    for word in text.translate(NO_PUNCTUATION).casefold().split():
        if len(word) >= 4:
            yield word, 1


def slips(word: str) -> set[str]:
    dropped = {word[:i] + word[i + 1 :] for i in range(len(word))}
    swapped = {word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)}
    return dropped | swapped


def candidates(word: str, n: int) -> Pairs:
    if n <= RARE:
        yield word, None
    elif n >= COMMON:
        for slip in slips(word):
            yield slip, (n, word)


def suggest(word: str, values: Any) -> Pairs:
    corrections = [v for v in values if v is not None]
    if corrections and len(corrections) < len(values):
        yield word, max(corrections)[1]


job = Job("did you mean").map(words).fold(agg.sum).map(candidates).reduce(suggest)
