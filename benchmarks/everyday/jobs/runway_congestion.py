"""Do flights leave later when more of them are due to leave the airport in the same hour?"""

import csv
from bisect import bisect_right
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

COLUMNS = "date,carrier,flight,origin,dest,sched_dep,dep_delay,arr_delay,distance,cancelled"
BOUNDS = [2, 5, 10, 20]
LOADS = ["alone", "light", "moderate", "heavy", "saturated"]


class RunwayCongestion(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--grace", type=int, default=15, help="minutes that are not late")

    def departures(self, _: None, line: str) -> Pairs:
        if line == COLUMNS:
            return
        flight = dict(zip(COLUMNS.split(","), next(csv.reader([line]))))
        if flight["cancelled"] == "1":
            self.increment_counter("flights", "cancelled")
            return
        hour = int(flight["sched_dep"]) // 100
        yield (flight["origin"], flight["date"], hour), int(flight["dep_delay"])

    def hourly_load(self, slot: Any, delays: Any) -> Pairs:
        delays = [max(delay, 0) for delay in delays]
        load = LOADS[bisect_right(BOUNDS, len(delays))]
        late = sum(delay > self.options.grace for delay in delays)
        totals = {"hours": 1, "flights": len(delays), "late": late, "minutes": sum(delays)}
        yield (slot[0], load), totals

    def compare(self, key: Any, hours: Any) -> Pairs:
        totals = {"hours": 0, "flights": 0, "late": 0, "minutes": 0}
        for hour in hours:
            for name, value in hour.items():
                totals[name] += value
        summary = {
            "hours": totals["hours"],
            "late_share": totals["late"] / totals["flights"],
            "mean_delay": totals["minutes"] / totals["flights"],
        }
        yield key, summary

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.departures, reducer=self.hourly_load),
            MRStep(reducer=self.compare),
        ]
