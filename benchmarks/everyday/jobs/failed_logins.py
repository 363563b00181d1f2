"""Addresses that keep failing to log in over SSH, and whether they ever got in."""

import re
from typing import Any

from benchmarks.everyday.api import Job, Pairs

ATTEMPT = re.compile(
    r"sshd\[\d+\]: (?P<result>Failed|Accepted) \w+ for (?:invalid user )?(?P<user>\S+)"
    r" from (?P<ip>[\d.]+) port \d+"
)
THRESHOLD = 10


def attempts(path: str, line: str) -> Pairs:
    m = ATTEMPT.search(line)
    if m:
        yield m["ip"], (m["user"], m["result"] == "Accepted")


def suspicious(ip: str, tries: Any) -> Pairs:
    failures = 0
    guessed = set()
    entered = set()
    for user, ok in tries:
        if ok:
            entered.add(user)
        else:
            failures += 1
            guessed.add(user)
    if failures >= THRESHOLD:
        yield ip, {"failures": failures, "users": len(guessed), "check": sorted(guessed & entered)}


job = Job("failed logins").map(attempts).reduce(suspicious)
