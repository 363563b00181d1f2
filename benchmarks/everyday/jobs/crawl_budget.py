"""Where crawlers and scripts spend their requests each day, and how many of those are wasted."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count

ROBOT = re.compile(r"(\w*(?:bot|spider|crawler)|curl|wget)/[\d.]+", re.IGNORECASE)
DISALLOWED = ("/search", "/cart", "/account")

ORDERED = True


def verdict(url: str, status: int) -> str:
    if url.startswith(DISALLOWED):
        return "disallowed"
    if status >= 500:
        return "server error"
    if status >= 400:
        return "missing"
    if status in (301, 302):
        return "redirected"
    return "useful"


def robot_requests(path: str, line: str) -> Pairs:
    try:
        before, request, result, _, _, agent, _ = line.split('"')
        _, url, _ = request.split()
        status, size = result.split()
    except ValueError:
        count("malformed lines")
        return
    robot = ROBOT.search(agent)
    if robot is None:
        return
    when = datetime.strptime(before[before.index("[") + 1 : -2], "%d/%b/%Y:%H:%M:%S %z")
    section = url.partition("?")[0].split("/")[1] or "home"
    hit = {
        "url": url,
        "hour": when.hour,
        "verdict": verdict(url, int(status)),
        "bytes": 0 if size == "-" else int(size),
    }
    yield (when.date().isoformat(), robot.group(1).lower(), section), hit


def daily_report(key: tuple[str, str, str], values: Any) -> Pairs:
    hits = list(values)
    verdicts = Counter(hit["verdict"] for hit in hits)
    hours = Counter(hit["hour"] for hit in hits)
    pages = {hit["url"] for hit in hits}
    report = {
        "requests": len(hits),
        "pages": len(pages),
        "fetched_again": len(hits) - len(pages),
        "megabytes": sum(hit["bytes"] for hit in hits) / 1e6,
        "busiest_hour": max(sorted(hours), key=lambda hour: hours[hour]),
        "wasted": 1 - verdicts.pop("useful", 0) / len(hits),
        "reasons": dict(verdicts),
    }
    yield key, report


job = Job("crawl budget").map(robot_requests).reduce(daily_report).sort()
