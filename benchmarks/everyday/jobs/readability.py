"""How many documents fall at each school grade of reading difficulty."""

import re

from benchmarks.everyday.api import Job, Pairs, agg

ORDERED = True
VOWELS = re.compile(r"[aeiouyéüø]+")


def syllables(word: str) -> int:
    n = len(VOWELS.findall(word))
    if word.endswith("e") and n > 1:
        n -= 1
    return max(n, 1)


def grade(_: str, line: str) -> Pairs:
    text = line.partition("\t")[2]
    sentences = [s for s in re.split(r"[.!?]+", text) if s.strip()]
    words = re.findall(r"\w+", text.lower())
    if not words:
        return
    per_sentence = len(words) / len(sentences)
    per_word = sum(syllables(w) for w in words) / len(words)
    yield int(0.39 * per_sentence + 11.8 * per_word - 15.59), len(words)


job = Job("reading grades").map(grade).fold({"documents": agg.count, "words": agg.mean}).sort()
