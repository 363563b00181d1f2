"""Groups of words that are made of the same letters."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

WORD_RE = re.compile(r"[\w']+")


class MRAnagrams(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        for word in WORD_RE.findall(line):
            if len(word) > 3 and word.isalpha():
                word = word.lower()
                yield "".join(sorted(word)), word

    def reducer(self, letters: str, words: Any) -> Pairs:
        unique = sorted(set(words))
        if len(unique) > 1:
            yield letters, unique
