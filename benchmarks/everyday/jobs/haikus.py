"""Sentences that happen to be haikus, with lines of five, seven and five syllables."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
VOWELS = re.compile(r"[aeiouyéü]+")
WEAK_ENDINGS = {"the", "a", "an", "of", "and", "to", "or", "but"}
FORM = (5, 7, 5)


def syllables(word: str) -> int:
    n = len(VOWELS.findall(word))
    if word.endswith("e") and not word.endswith("le"):
        n -= 1
    return max(n, 1)


def as_haiku(sentence: str) -> list[str] | None:
    words = sentence.split()
    lines = []
    position = 0
    for wanted in FORM:
        start, heard, bare = position, 0, ""
        while heard < wanted and position < len(words):
            bare = words[position].lower().strip(".,?!")
            heard += syllables(bare)
            position += 1
        if heard != wanted or bare in WEAK_ENDINGS:
            return None
        lines.append(" ".join(words[start:position]))
    return lines if position == len(words) else None


class MRHaikus(MRJob):
    """An anthology, filed under each poem's last word."""

    def mapper(self, _: None, line: str) -> Pairs:
        doc_id, text = line.split("\t", 1)
        for sentence in SENTENCE_END.split(text):
            self.increment_counter("haikus", "sentences")
            lines = as_haiku(sentence)
            if lines:
                last_word = lines[-1].split()[-1].rstrip(".?!").lower()
                yield last_word, {"doc": doc_id, "poem": " / ".join(lines)}

    def reducer(self, word: str, values: Any) -> Pairs:
        found = sorted(values, key=lambda haiku: (len(haiku["poem"]), haiku["doc"], haiku["poem"]))
        yield word, {"found": len(found), "shortest": found[:3]}
