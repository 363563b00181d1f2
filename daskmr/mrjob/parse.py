"""Reading the lines in which a task reports its counters and its status."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from daskmr.mrjob.py2 import to_unicode

COUNTER_LINE = re.compile(r"reporter:counter:([^,]*),([^,]*),(-?\d+)\s*$")
STATUS_PREFIX = "reporter:status:"


def parse_mr_job_stderr(
    stderr: bytes | Iterable[bytes], counters: dict[str, dict[str, int]] | None = None
) -> dict[str, Any]:
    """Sort the lines of a task's stderr into ``counters``, ``statuses`` and ``other``."""
    totals = {} if counters is None else counters
    statuses, other = [], []
    for line in map(to_unicode, stderr.splitlines(True) if isinstance(stderr, bytes) else stderr):
        if match := COUNTER_LINE.match(line):
            group = totals.setdefault(match[1], {})
            group[match[2]] = group.get(match[2], 0) + int(match[3])
        elif line.startswith(STATUS_PREFIX):
            statuses.append(line.removeprefix(STATUS_PREFIX).rstrip("\r\n"))
        else:
            other.append(line)
    return {"counters": totals, "statuses": statuses, "other": other}
