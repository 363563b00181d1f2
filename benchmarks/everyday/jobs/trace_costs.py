"""Put traces together from their spans, and find which services each route spends its time in."""

from collections import defaultdict
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, count, read_jsonl

source = read_jsonl


def self_times(trace_id: str, spans: Any) -> Pairs:
    """A span's own time is its duration less that of its children."""
    root = next((s for s in spans if s["parentId"] is None), None)
    if root is None:
        count("incomplete traces")
        return

    in_children: dict[str, int] = defaultdict(int)
    for span in spans:
        in_children[span["parentId"]] += span["durationUs"]

    route = root["tags"].get("http.route", "unknown")
    for span in spans:
        own = max(0, span["durationUs"] - in_children[span["spanId"]])
        yield (route, span["resource"]["service"]), own / 1000


job = (
    Job("self time by route and service")
    .map(lambda _, span: [(span["traceId"], span)])
    .reduce(self_times)
    .fold({"spans": agg.count, "total_ms": agg.sum, "slowest_ms": agg.top(3)})
)
