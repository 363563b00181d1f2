"""Daily, weekly and monthly active users on each platform, over trailing windows."""

from collections import Counter
from datetime import date, datetime, timedelta
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_jsonl

ORDERED = True
WINDOWS = {"dau": 1, "wau": 7, "mau": 28}

source = read_jsonl


def activity(path: str, event: dict[str, Any]) -> Pairs:
    device = event.get("device", {})
    platform = "mobile" if device.get("mobile") else "desktop"
    when = datetime.fromisoformat(event["time"].replace("Z", "+00:00"))
    yield (event["user"]["id"], platform), when.date()


def counted_on(user: tuple[str, str], days: set[date]) -> Pairs:
    _, platform = user
    for metric, length in WINDOWS.items():
        covered = {day + timedelta(days=n) for day in days for n in range(length)}
        for day in covered:
            yield (day.isoformat(), platform), metric


def summarise(key: tuple[str, str], metrics: Any) -> Pairs:
    users = Counter(metrics)
    if users["dau"]:  # the windows reach past the end of the log
        yield key, {**users, "stickiness": users["dau"] / users["mau"]}


job = Job("active users").map(activity).fold(agg.distinct).map(counted_on).reduce(summarise).sort()
