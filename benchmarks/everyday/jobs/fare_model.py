"""A least-squares line of fare against distance, for each way of paying."""

import math
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


def add_up(rows: Any) -> list[float]:
    return [sum(column) for column in zip(*rows)]


class MRFareModel(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        if line.startswith("pickup_time"):
            return
        cols = line.split(",")
        x = float(cols[5])
        y = float(cols[6])
        if 0 < x < 100:
            yield cols[8], (1, x, y, x * x, x * y, y * y)

    def combiner(self, payment: str, rows: Any) -> Pairs:
        yield payment, add_up(rows)

    def reducer(self, payment: str, rows: Any) -> Pairs:
        n, sx, sy, sxx, sxy, syy = add_up(rows)
        if n < 3:
            return
        slope = (n * sxy - sx * sy) / (n * sxx - sx**2)
        intercept = (sy - slope * sx) / n
        r = (n * sxy - sx * sy) / math.sqrt((n * sxx - sx**2) * (n * syy - sy**2))
        yield payment, {"trips": n, "per_mile": slope, "base": intercept, "r": r}
