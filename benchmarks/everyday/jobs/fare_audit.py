"""Check taxi rides against the tariff and common sense, and total the faults by zone."""

import csv
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from benchmarks.everyday.mrjob import MRJob, Pairs

FLAG_FALL = 3.0
PER_MILE = 2.5
PER_MINUTE = 0.45
TOLERANCE = 1.04
MAX_MPH = 33
SEATS = 4


class Ride(NamedTuple):
    zone: int
    minutes: float
    miles: float
    passengers: int | None
    fare: float
    tip: float
    payment: str

    @property
    def tariff(self) -> float:
        return FLAG_FALL + PER_MILE * self.miles + PER_MINUTE * self.minutes


def parse(line: str) -> Ride:
    start, end, zone, _, passengers, miles, fare, tip, payment = next(csv.reader([line]))
    took = datetime.fromisoformat(end) - datetime.fromisoformat(start)
    return Ride(
        zone=int(zone),
        minutes=took.total_seconds() / 60,
        miles=float(miles),
        passengers=int(passengers) if passengers else None,
        fare=float(fare),
        tip=float(tip),
        payment=payment,
    )


RULES: dict[str, Callable[[Ride], bool]] = {
    "overcharged": lambda ride: ride.fare > ride.tariff * TOLERANCE,
    "went nowhere": lambda ride: ride.miles == 0,
    "too fast": lambda ride: ride.minutes > 0 and ride.miles / ride.minutes * 60 > MAX_MPH,
    "overloaded": lambda ride: ride.passengers is not None and ride.passengers > SEATS,
    "no head count": lambda ride: ride.passengers is None,
    "cash tip on the meter": lambda ride: ride.payment == "cash" and ride.tip > 0,
}


def added(tallies: Any) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(total)


class MRFareAudit(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        try:
            ride = parse(line)
        except ValueError:
            self.increment_counter("audit", "unreadable rows")
            return
        faults = [name for name, broken in RULES.items() if broken(ride)]
        tally = {"rides": 1, **dict.fromkeys(faults, 1)}
        if not faults:
            tally["clean"] = 1
        if "overcharged" in faults:
            tally["cents owed"] = round((ride.fare - ride.tariff) * 100)
        yield ride.zone, tally

    def combiner(self, zone: int, tallies: Any) -> Pairs:
        yield zone, added(tallies)

    def reducer(self, zone: int, tallies: Any) -> Pairs:
        total = added(tallies)
        clean = total.pop("clean", 0)
        yield zone, {**total, "pass rate": clean / total["rides"]}
