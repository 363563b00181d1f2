"""The Apdex score of each route and service, in windows of a minute, from trace spans."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs, read_jsonl

TARGET_MS = {"gateway": 50, "postgres": 5, "redis": 2}
DEFAULT_TARGET_MS = 10
ORDERED = True

source = read_jsonl


def verdict(span: dict[str, Any], target: int) -> str:
    took = span["durationUs"] / 1000
    if span["tags"].get("error") or took > 4 * target:
        return "frustrated"
    return "satisfied" if took <= target else "tolerating"


def rate(path: str, span: dict[str, Any]) -> Pairs:
    service = span["resource"]["service"]
    route = span["tags"].get("http.route", "internal")
    start = datetime.fromtimestamp(span["startUs"] // 1_000_000, tz=UTC)
    minute = start.replace(second=0).isoformat()
    yield (service, route, minute), verdict(span, TARGET_MS.get(service, DEFAULT_TARGET_MS))


def score(key: Any, verdicts: Any) -> Pairs:
    tally = Counter(verdicts)
    total = tally.total()
    apdex = (tally["satisfied"] + tally["tolerating"] / 2) / total
    yield key, {"requests": total, "apdex": round(apdex, 3), "alert": total >= 20 and apdex < 0.7}


job = Job("apdex").map(rate).reduce(score).sort()
