"""Requests, server errors and bytes for each hour of a web server's log."""

import re
from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs

ORDERED = True

LOG_LINE = re.compile(
    r'(?P<host>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<request>[^"]*)" '
    r"(?P<status>\d{3}) (?P<size>\d+|-)"
)


def parse(path: str, line: str) -> Pairs:
    match = LOG_LINE.match(line)
    if not match:
        return
    when = datetime.strptime(match["time"], "%d/%b/%Y:%H:%M:%S %z")
    size = 0 if match["size"] == "-" else int(match["size"])
    failed = 1 if int(match["status"]) >= 500 else 0
    yield when.strftime("%Y-%m-%d %H:00"), (1, failed, size)


def add_up(hour: str, values: Any) -> Pairs:
    requests = errors = size = 0
    for r, e, s in values:
        requests += r
        errors += e
        size += s
    yield hour, (requests, errors, size)


def summarise(hour: str, totals: tuple[int, int, int]) -> Pairs:
    requests, errors, size = totals
    yield hour, {"requests": requests, "error_rate": errors / requests, "mb": round(size / 1e6, 2)}


job = Job("hourly traffic").map(parse).combine(add_up).reduce(add_up).map(summarise).sort()
