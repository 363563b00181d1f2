"""Logistic regression by a few rounds of gradient descent: will a flight arrive late?"""

import math
from collections.abc import Iterable
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv

ROUNDS = 4
RATE = 1.5


def example(_: str, flight: dict[str, str]) -> Pairs:
    if flight["cancelled"] == "1":
        return
    features = [
        1.0,
        min(int(flight["dep_delay"]), 120) / 30,
        int(flight["distance"]) / 2500,
        int(flight["sched_dep"]) // 100 / 24,
    ]
    yield int(int(flight["arr_delay"]) > 15), features


def predict(weights: list[float], features: list[float]) -> float:
    return 1 / (1 + math.exp(-sum(w * x for w, x in zip(weights, features))))


def descend(examples: Any, weights: list[float], **options: Any) -> list[float]:
    def gradient(pairs: Iterable[tuple[int, list[float]]]) -> Pairs:
        totals = [0.0] * len(weights)
        n = 0
        for label, features in pairs:
            error = predict(weights, features) - label
            for i, x in enumerate(features):
                totals[i] += error * x
            n += 1
        yield "n", n
        for i, total in enumerate(totals):
            yield f"w{i}", total

    sums = Job("gradient").map_partitions(gradient).fold(agg.sum).run(examples, **options).to_dict()
    return [w - RATE * sums[f"w{i}"] / sums["n"] for i, w in enumerate(weights)]


def run(path: str, output: str, **options: Any) -> None:
    examples = Job().map(example).run(read_csv(path), **options)
    weights = [0.0] * 4
    for _ in range(ROUNDS):
        weights = descend(examples, weights, **options)

    def outcome(label: int, features: list[float]) -> Pairs:
        p = predict(weights, features)
        yield ("late" if label else "on time", "flagged" if p > 0.5 else "passed"), p

    confusion = Job("confusion matrix").map(outcome).fold({"flights": agg.count, "p": agg.mean})
    confusion.run(examples, output=output, **options)
