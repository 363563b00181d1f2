"""Each station's longest run of readings above 20 degrees, by a secondary sort."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

WARM = 20.0


class WarmSpells(MRJob):
    SORT_VALUES = True

    def mapper(self, _: None, line: str) -> Pairs:
        data = line.strip().split(",")
        if len(data) != 6 or data[5] != "ok":
            return
        station, timestamp, temp = data[:3]
        if temp != "" and temp != "-9999":
            yield station, (timestamp, float(temp) > WARM)

    def reducer(self, station: str, readings: Any) -> Pairs:
        longest = 0
        longest_span = None
        current = 0
        began = None
        for timestamp, warm in readings:
            if not warm:
                current = 0
                continue
            if current == 0:
                began = timestamp
            current += 1
            if current > longest:
                longest = current
                longest_span = (began, timestamp)
        if longest_span:
            yield station, (longest, longest_span[0], longest_span[1])
