"""The minutes in which a service logged far more errors than it usually does."""

import statistics
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg


@dataclass
class LogEntry:
    time: datetime
    level: str
    service: str
    message: str

    @classmethod
    def parse(cls, line: str) -> "LogEntry":
        day, clock, level, service, message = line.split(" ", 4)
        time = datetime.strptime(f"{day} {clock}", "%Y-%m-%d %H:%M:%S,%f")
        return cls(time, level, service.strip("[]"), message)


def parse(path: str, line: str) -> Pairs:
    try:
        entry = LogEntry.parse(line)
    except ValueError:  # part of a traceback
        return
    yield entry.service, entry


def errors_by_minute(service: str, entry: LogEntry) -> Pairs:
    minute = entry.time.replace(second=0, microsecond=0)
    yield (service, minute), int(entry.level == "ERROR")


def by_service(key: tuple[str, datetime], errors: int) -> Pairs:
    service, minute = key
    yield service, (minute, errors)


def spikes(service: str, minutes: Any) -> Pairs:
    series = dict(minutes)
    mean = statistics.mean(series.values())
    spread = statistics.pstdev(series.values())
    for minute, errors in series.items():
        if errors > mean + 3 * spread:
            yield (service, minute.isoformat()), {"errors": errors, "z": (errors - mean) / spread}


job = (
    Job("error spikes")
    .map(parse)
    .map(errors_by_minute)
    .fold(agg.sum)
    .map(by_service)
    .reduce(spikes)
)
