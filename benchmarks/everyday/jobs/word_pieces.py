"""Learns the first merges of a byte-pair tokenizer, and counts the pieces that they leave."""

import re
from itertools import pairwise
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

MERGES = 6
WORD = re.compile(r"\w+")


def words(_: str, line: str) -> Pairs:
    _doc, text = line.split("\t", 1)
    for word in WORD.findall(text.lower()):
        yield word, 1


def spell(word: str, frequency: int) -> Pairs:
    yield (*word, "</w>"), frequency


def neighbours(symbols: tuple[str, ...], frequency: int) -> Pairs:
    for pair in pairwise(symbols):
        yield pair, frequency


def pieces(symbols: tuple[str, ...], frequency: int) -> Pairs:
    for symbol in symbols:
        yield symbol, frequency


def merging(left: str, right: str) -> Job:
    def merge(symbols: tuple[str, ...], frequency: int) -> Pairs:
        merged: list[str] = []
        for symbol in symbols:
            if merged and merged[-1] == left and symbol == right:
                merged[-1] = left + right
            else:
                merged.append(symbol)
        yield tuple(merged), frequency

    return Job("merge").map(merge)


def run(path: str, output: str, **options: Any) -> None:
    vocabulary = Job("vocabulary").map(words).fold(agg.sum).map(spell).run(path, **options)
    commonest = Job("best pair").map(neighbours).fold(agg.sum).top(1, by=lambda pair, n: (n, pair))
    for _ in range(MERGES):
        [(best, _frequency)] = commonest.run(vocabulary, **options)
        vocabulary = merging(*best).run(vocabulary, **options)
    Job("pieces").map(pieces).fold(agg.sum).run(vocabulary, output=output, **options)
