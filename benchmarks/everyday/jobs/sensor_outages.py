"""For each weather station, the stretches with no usable reading, and its uptime."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count

MISSING = ("", "-9999")
LONGEST_SILENCE = timedelta(hours=48)


def usable_readings(path: str, line: str) -> Pairs:
    if line.startswith("station,"):
        return
    try:
        station, time, temperature, _humidity, _wind, quality = line.split(",")
    except ValueError:
        count("malformed")
        return
    if quality == "ok" and temperature not in MISSING:
        yield station, datetime.fromisoformat(time)


def outages(station: str, times: Any) -> Pairs:
    times = list(times)
    gaps = [(end - start, start) for start, end in pairwise(times) if end - start > LONGEST_SILENCE]
    if not gaps:
        return
    down = sum((length for length, _ in gaps), timedelta())
    longest, began = max(gaps)
    report = {
        "outages": len(gaps),
        "uptime": 1 - down / (times[-1] - times[0]),
        "longest_hours": longest.total_seconds() / 3600,
        "longest_began": began.strftime("%Y-%m-%d %H:%M"),
    }
    yield station, report


job = Job("sensor outages").map(usable_readings).reduce(outages, sort_values=True)
