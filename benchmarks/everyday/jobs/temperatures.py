"""The lowest, highest and mean temperature of each station and month."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

MISSING = -9999


class MRMonthlyTemperatures(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        if line.startswith("station,"):
            return
        try:
            station, time, temperature, _humidity, _wind, quality = line.split(",")
            celsius = float(temperature)
        except ValueError:
            return
        if celsius != MISSING and quality == "ok":
            yield (station, time[:7]), celsius

    def reducer(self, key: Any, readings: Any) -> Pairs:
        n = 0
        total = 0.0
        low, high = float("inf"), float("-inf")
        for celsius in readings:
            n += 1
            total += celsius
            low = min(low, celsius)
            high = max(high, celsius)
        yield key, {"min": low, "max": high, "mean": total / n, "readings": n}
