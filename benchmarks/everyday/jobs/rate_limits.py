"""Replays a web log against a proposed rate limit, to see whose requests it would refuse."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from benchmarks.everyday.api import Job, Pairs, count

REQUEST = re.compile(r'(?P<address>\S+) \S+ \S+ \[(?P<time>[^]]+)\] "\w+ (?P<url>\S+) [^"]*"')


class TokenBucket:
    def __init__(self, capacity: int, seconds_per_token: int) -> None:
        self.capacity = capacity
        self.seconds_per_token = seconds_per_token
        self.tokens = float(capacity)
        self.updated = 0.0

    def take(self, now: float) -> bool:
        earned = (now - self.updated) / self.seconds_per_token
        self.tokens = min(self.capacity, self.tokens + earned)
        self.updated = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


def requests(_: str, line: str) -> Pairs:
    match = REQUEST.match(line)
    if match is None:
        count("unreadable lines")
        return
    if match["url"].startswith("/static/"):
        return
    when = datetime.strptime(match["time"], "%d/%b/%Y:%H:%M:%S %z")
    section = match["url"].split("?")[0].split("/")[1] or "home"
    yield match["address"], (when.timestamp(), section)


def replay(address: str, history: Iterable[tuple[float, str]]) -> Pairs:
    bucket = TokenBucket(capacity=3, seconds_per_token=128)
    served = 0
    refused: Counter[str] = Counter()
    for when, section in history:
        if bucket.take(when):
            served += 1
        else:
            refused[section] += 1
    if refused:
        yield address, {"served": served, "refused": dict(sorted(refused.items()))}


job = Job("rate limits").map(requests).reduce(replay, sort_values=True)
