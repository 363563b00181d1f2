"""Train naive Bayes on reviews: the log odds that each word gives of a good review."""

import math
import re
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_jsonl

ALPHA = 1.0  # smoothing


def label_of(review: dict[str, Any]) -> str:
    return "pos" if review["stars"] >= 4 else "neg"


def tokenize(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def features(_: str, review: dict[str, Any]) -> list[tuple[str, tuple[int, int]]]:
    seen = (1, 0) if label_of(review) == "pos" else (0, 1)
    return [(token, seen) for token in tokenize(review["text"])]


def add(token: str, counts: Any) -> Pairs:
    pos = neg = 0
    for p, n in counts:
        pos += p
        neg += n
    yield token, (pos, neg)


def run(path: str, output: str, **options: Any) -> None:
    reviews = read_jsonl(path)
    classes = Job("priors").map(lambda _, review: [(label_of(review), 1)]).fold(agg.sum)
    totals = classes.run(reviews, **options).to_dict()

    def log_odds(token: str, counts: tuple[int, int]) -> Pairs:
        pos, neg = counts
        if pos + neg >= 5:
            p_pos = (pos + ALPHA) / (totals["pos"] + 2 * ALPHA)
            p_neg = (neg + ALPHA) / (totals["neg"] + 2 * ALPHA)
            yield token, math.log(p_pos / p_neg)

    model = Job("likelihoods").map(features).combine(add).reduce(add).map(log_odds)
    model.run(reviews, output=output, **options)
