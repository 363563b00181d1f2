"""A table of how generously riders tip, by time of day and size of party."""

from collections import Counter
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count, read_csv

BANDS = ["none", "under 12%", "12 to 18%", "over 18%"]


def source(path: str) -> Any:
    return read_csv(path, types={"passengers": int, "fare": float, "tip": float})


def part_of_day(hour: int) -> str:
    if 6 <= hour < 12:
        return "morning"
    if 12 <= hour < 18:
        return "afternoon"
    if 18 <= hour < 23:
        return "evening"
    return "night"


def band(_: str, trip: dict[str, Any]) -> Pairs:
    if trip["payment"] == "cash":  # the meter does not see these tips
        return
    if trip["passengers"] is None:
        count("no passenger count")
        return
    share = trip["tip"] / trip["fare"]
    index = 0 if share == 0 else 1 if share < 0.12 else 2 if share <= 0.18 else 3
    party = "alone" if trip["passengers"] == 1 else "group"
    yield (part_of_day(int(trip["pickup_time"][11:13])), party), BANDS[index]


def shares(key: tuple[str, str], bands: Any) -> Pairs:
    seen = Counter(bands)
    yield key, {name: seen[name] / seen.total() for name in BANDS}


job = Job("tips").map(band).reduce(shares)
