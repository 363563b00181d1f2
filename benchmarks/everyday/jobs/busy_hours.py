"""Each mast's busiest hour of voice traffic, and the channels that it needs by Erlang B."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from benchmarks.everyday.api import Job, Pairs, agg

HOUR = timedelta(hours=1)
GRADE_OF_SERVICE = 0.01  # the share of calls that may find every channel taken


class Call(NamedTuple):
    caller: str
    callee: str
    started: str
    kind: str
    seconds: str
    mast: str


def airtime(path: str, line: str) -> Pairs:
    """A call that runs past the end of an hour counts towards the next one too."""
    call = Call(*line.split("|"))
    if call.kind != "VOICE":
        return
    start = datetime.strptime(call.started, "%Y%m%d %H:%M:%S")
    end = start + timedelta(seconds=int(call.seconds))
    hour = start.replace(minute=0, second=0)
    while hour < end:
        overlap = min(end, hour + HOUR) - max(start, hour)
        yield (call.mast, hour), overlap.seconds
        hour += HOUR


def by_mast(key: tuple[str, datetime], seconds: int) -> Pairs:
    mast, hour = key
    yield mast, (seconds, hour)


def channels_for(erlangs: float) -> int:
    channels, blocking = 0, 1.0
    while blocking > GRADE_OF_SERVICE:
        channels += 1
        blocking = erlangs * blocking / (channels + erlangs * blocking)
    return channels


def dimension(mast: str, hours: Any) -> Pairs:
    hours = list(hours)
    peak, when = max(hours)
    erlangs = peak / 3600
    plan = {
        "busy_hour": when.isoformat(timespec="minutes"),
        "erlangs": erlangs,
        "peak_to_mean": peak * len(hours) / sum(seconds for seconds, _ in hours),
        "channels": channels_for(erlangs),
    }
    yield mast, plan


job = Job("busy hours").map(airtime).fold(agg.sum).map(by_mast).reduce(dimension)
