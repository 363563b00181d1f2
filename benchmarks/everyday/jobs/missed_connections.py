"""How often a passenger who changes planes at a hub would miss the second, by carrier and hub."""

from bisect import bisect_left, bisect_right
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

SHORTEST_LAYOVER, LONGEST_LAYOVER = 45, 90  # minutes, of the connections that are sold
WALK = 30  # minutes from gate to gate


def minutes(hhmm: str) -> int:
    hours, rest = divmod(int(hhmm), 100)
    return hours * 60 + rest


class MRMissedConnections(MRJob):
    def leg_mapper(self, _: None, line: str) -> Pairs:
        day, carrier, _flight, origin, dest, planned, dep, arr, miles, cancelled = line.split(",")
        if day == "date" or cancelled == "1":
            return
        leaves = minutes(planned)
        lands = leaves + 30 + int(miles) // 8  # the file has no timetable of arrivals
        yield (day, carrier, origin), ("out", leaves, int(dep), dest)
        yield (day, carrier, dest), ("in", lands, int(arr), origin)

    def connect_reducer(self, key: Any, legs: Any) -> Pairs:
        _, carrier, hub = key
        arrivals, departures = [], []
        for direction, *leg in legs:
            if direction == "in":
                arrivals.append(leg)
            else:
                departures.append(leg)
        departures.sort()
        times = [leg[0] for leg in departures]
        offered = missed = 0
        for lands, late, origin in arrivals:
            first = bisect_left(times, lands + SHORTEST_LAYOVER)
            last = bisect_right(times, lands + LONGEST_LAYOVER)
            for leaves, held, dest in departures[first:last]:
                if dest != origin:
                    offered += 1
                    if lands + late + WALK > leaves + held:
                        missed += 1
        if offered:
            yield (carrier, hub), (offered, missed)

    def rate_reducer(self, key: Any, days: Any) -> Pairs:
        offered, missed = map(sum, zip(*days))
        yield key, {"connections": offered, "missed": missed, "rate": missed / offered}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.leg_mapper, reducer=self.connect_reducer),
            MRStep(reducer=self.rate_reducer),
        ]
