"""For an audit: the servers that each account used, and when it was first and last let in."""

from datetime import datetime
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

YEAR = 2024  # syslog leaves it out


class MRAccessReview(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        head, _colon, message = line.partition("]: ")
        if not message.startswith("Accepted "):
            return
        month, day, clock, host, _process = head.split()
        when = datetime.strptime(f"{YEAR} {month} {day} {clock}", "%Y %b %d %H:%M:%S")
        words = message.split()
        login = {
            "host": host,
            "from": words[words.index("from") + 1],
            "at": when.isoformat(),
            "after_hours": when.weekday() > 4 or not 8 <= when.hour < 19,
        }
        yield words[3], login

    def reducer(self, account: str, values: Any) -> Pairs:
        logins = list(values)
        entry = {
            "hosts": sorted({login["host"] for login in logins}),
            "addresses": len({login["from"] for login in logins}),
            "first": min(login["at"] for login in logins),
            "last": max(login["at"] for login in logins),
            "after_hours": sum(login["after_hours"] for login in logins),
        }
        yield account, entry
