"""A digest of the database's troubles: slow queries, time-outs and cache misses by table."""

import re
from collections import Counter
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

ENTRY = re.compile(r"\S+ (?P<hour>\d\d):\S+ (?P<level>[A-Z]+) \[(?P<service>\w+)\] (?P<text>.*)")
PATTERNS = [
    ("slow", re.compile(r"slow query on table (?P<table>\w+) took (?P<ms>\d+) ms")),
    ("timeouts", re.compile(r"connection to [\d.]+:5432 timed out in (?P<table>\w+)")),
    ("misses", re.compile(r"cache miss for key (?P<table>\w+):\d+")),
]


class MRSlowTables(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        entry = ENTRY.match(line)
        if entry is None:
            self.increment_counter("log", "unparsed")
            return
        if entry["level"] == "INFO":
            return
        for kind, pattern in PATTERNS:
            if found := pattern.search(entry["text"]):
                fields = found.groupdict()
                event = {"kind": kind, "service": entry["service"], "hour": int(entry["hour"])}
                if "ms" in fields:
                    event["ms"] = int(fields["ms"])
                yield fields["table"], event
                break

    def reducer(self, table: str, events: Any) -> Pairs:
        kinds: Counter[str] = Counter()
        by_service: Counter[str] = Counter()
        by_hour: Counter[int] = Counter()
        longest = 0
        for event in events:
            kinds[event["kind"]] += 1
            if event["kind"] == "slow":
                by_service[event["service"]] += event["ms"]
                by_hour[event["hour"]] += event["ms"]
                longest = max(longest, event["ms"])
        if kinds["slow"] < 5:
            return
        hour = max(sorted(by_hour), key=lambda h: by_hour[h])
        digest = {
            **kinds,
            "seconds_lost": by_service.total() / 1000,
            "longest_ms": longest,
            "worst_service": max(sorted(by_service), key=lambda name: by_service[name]),
            "worst_hour": f"{hour:02d}:00",
        }
        yield table, digest
