"""Businesses whose stars are rising or falling, by a Mann-Kendall test on their quarterly means."""

import math
from itertools import combinations
from statistics import median
from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, MRStep, Pairs

MIN_QUARTERS = 8
CRITICAL_Z = 1.645


class MRRatingTrends(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper=self.mapper_quarter, combiner=self.combiner_add, reducer=self.reducer_mean
            ),
            MRStep(reducer=self.reducer_trend),
        ]

    def mapper_quarter(self, _: None, review: dict[str, Any]) -> Pairs:
        year, month = int(review["date"][:4]), int(review["date"][5:7])
        quarter = year * 4 + (month - 1) // 3
        weight = 1 + min(review["votes"]["useful"], 4)
        yield (review["business_id"], quarter), (review["stars"] * weight, weight)

    def combiner_add(self, key: Any, values: Any) -> Pairs:
        stars, weights = zip(*values)
        yield key, (sum(stars), sum(weights))

    def reducer_mean(self, key: Any, values: Any) -> Pairs:
        business, quarter = key
        stars, weights = zip(*values)
        yield business, (quarter, sum(stars) / sum(weights))

    def reducer_trend(self, business: str, values: Any) -> Pairs:
        history = sorted(values)
        n = len(history)
        if n < MIN_QUARTERS:
            self.increment_counter("businesses", "too little history")
            return
        slopes = [(b - a) / (later - first) for (first, a), (later, b) in combinations(history, 2)]
        score = sum((slope > 0) - (slope < 0) for slope in slopes)
        z = (abs(score) - 1) / math.sqrt(n * (n - 1) * (2 * n + 5) / 18)
        if z > CRITICAL_Z:
            trend = {
                "direction": "rising" if score > 0 else "falling",
                "stars_a_year": 4 * median(slopes),
                "latest": history[-1][1],
                "z": z,
            }
            yield business, trend
