"""The most taxis that carried a fare at once on each day, by a running total of starts and ends."""

from datetime import datetime, timedelta
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRTaxisOnRoad(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        cells = line.split(",")
        if cells[0] == "pickup_time":
            return
        start = datetime.fromisoformat(cells[0])
        end = datetime.fromisoformat(cells[1])
        if not timedelta(minutes=1) <= end - start <= timedelta(hours=3):
            self.increment_counter("trips", "implausible")
            return
        yield cells[0][:16], 1
        yield cells[1][:16], -1
        if end.date() != start.date():  # still on the road at midnight
            yield f"{end.date()} 00:00", 1

    def combiner(self, minute: str, changes: Any) -> Pairs:
        yield minute, sum(changes)

    def reducer_minute(self, minute: str, changes: Any) -> Pairs:
        day, clock = minute.split()
        yield day, (clock, sum(changes))

    def reducer_day(self, day: str, changes: Any) -> Pairs:
        on_road = peak = 0
        peak_at = None
        for clock, change in sorted(changes):
            on_road += change
            if on_road > peak:
                peak, peak_at = on_road, clock
        yield day, (peak, peak_at)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper, combiner=self.combiner, reducer=self.reducer_minute),
            MRStep(reducer=self.reducer_day),
        ]
