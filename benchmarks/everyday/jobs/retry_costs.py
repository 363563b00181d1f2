"""The routes and services that lose most time to retries, and how often the retries are in vain."""

from collections import defaultdict
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count, read_jsonl

MIN_TRACES = 5

ORDERED = True


def source(path: str) -> Any:
    return read_jsonl(path)


def of_interest(path: str, span: dict[str, Any]) -> bool:
    return span["parentId"] is None or span["tags"].get("retries", 0) > 0


def by_trace(path: str, span: dict[str, Any]) -> Pairs:
    yield span["traceId"], span


def losses(trace_id: str, values: Any) -> Pairs:
    route = None
    retried = defaultdict(list)
    for span in values:
        if span["parentId"] is None:
            route = span["tags"]["http.route"]
        else:
            retried[span["resource"]["service"]].append(span)
    if route is None:
        count("traces without a root")
        return
    for service, spans in retried.items():
        lost = 0
        for span in spans:
            retries = span["tags"]["retries"]
            lost += span["durationUs"] * retries // (retries + 1)
        failed = any(span["tags"].get("error") for span in spans)
        yield (route, service), (lost, failed, trace_id)


def summarise(key: tuple[str, str], values: Any) -> Pairs:
    traces = list(values)
    if len(traces) >= MIN_TRACES:
        summary = {
            "traces": len(traces),
            "lost_ms": sum(lost for lost, _, _ in traces) / 1_000,
            "in_vain": sum(failed for _, failed, _ in traces) / len(traces),
            "examples": [trace_id for _, _, trace_id in sorted(traces, reverse=True)[:3]],
        }
        yield key, summary


job = (
    Job("retry costs")
    .filter(of_interest)
    .map(by_trace)
    .reduce(losses)
    .reduce(summarise)
    .top(50, by=lambda key, summary: (summary["lost_ms"], key))
)
