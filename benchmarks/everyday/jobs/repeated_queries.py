"""Find N+1 queries in traces: a span that calls one service again and again in place of once."""

from collections import defaultdict
from typing import Any, NamedTuple

from benchmarks.everyday.api import Job, Pairs, count, read_jsonl

MIN_REPEATS = 2

ORDERED = True


class Span(NamedTuple):
    id: str
    parent: str | None
    service: str
    micros: int
    route: str | None


def by_trace(path: str, record: dict[str, Any]) -> Pairs:
    tags = record.get("tags", {})
    span = Span(
        id=record["spanId"],
        parent=record["parentId"],
        service=record["resource"]["service"],
        micros=record["durationUs"],
        route=tags.get("http.route"),
    )
    yield record["traceId"], span


def repeats(trace_id: str, values: Any) -> Pairs:
    spans = {span.id: span for span in values}
    root = next((span for span in spans.values() if span.parent is None), None)
    if root is None:
        count("traces without a root")
        return
    calls = defaultdict(list)
    for span in spans.values():
        if span.parent in spans:
            calls[span.parent, span.service].append(span.micros)
    for (parent, callee), durations in calls.items():
        if len(durations) >= MIN_REPEATS:
            # One call for the lot is taken to last as long as the slowest of them.
            wasted = sum(durations) - max(durations)
            yield (root.route, spans[parent].service, callee), (wasted, len(durations), trace_id)


def finding(site: tuple[str, str, str], values: Any) -> Pairs:
    cases = list(values)
    route, caller, callee = site
    report = {
        "traces": len({trace_id for _, _, trace_id in cases}),
        "extra_calls": sum(calls - 1 for _, calls, _ in cases),
        "wasted_ms": sum(wasted for wasted, _, _ in cases) / 1_000,
        "examples": [trace_id for _, _, trace_id in sorted(cases, reverse=True)[:3]],
    }
    yield f"{route}: {caller} -> {callee}", report


source = read_jsonl
job = (
    Job("repeated queries")
    .map(by_trace)
    .reduce(repeats)
    .reduce(finding)
    .sort(by=lambda site, report: (-report["wasted_ms"], site))
)
