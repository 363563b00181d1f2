"""How fast taxis go from each zone at each hour of the day."""

from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_csv


def source(path: str) -> Any:
    return read_csv(path, types={"pickup_zone": int, "distance": float})


def speed(path: str, trip: dict[str, Any]) -> Pairs:
    start = datetime.fromisoformat(trip["pickup_time"])
    end = datetime.fromisoformat(trip["dropoff_time"])
    hours = (end - start).total_seconds() / 3600
    if hours > 0 and trip["distance"] > 0:
        yield (trip["pickup_zone"], start.hour), trip["distance"] / hours


job = (
    Job("taxi speeds")
    .map(speed)
    .fold({"trips": agg.count, "mean": agg.mean, "variance": agg.variance, "fastest": agg.max})
)
