"""Which services call which, from a join of each span with its parent."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from benchmarks.everyday.api import Job, Pairs, read_jsonl


class Call(NamedTuple):
    service: str
    millis: float
    retries: int
    failed: bool


def by_own_id(_: str, span: dict[str, Any]) -> Pairs:
    yield (span["traceId"], span["spanId"]), span["resource"]["service"]


def by_parent_id(_: str, span: dict[str, Any]) -> Pairs:
    if span["parentId"] is None:
        return
    tags = span["tags"]
    call = Call(
        service=span["resource"]["service"],
        millis=span["durationUs"] / 1000,
        retries=tags.get("retries", 0),
        failed=tags.get("error", False),
    )
    yield (span["traceId"], span["parentId"]), call


def link(_: tuple[str, str], match: tuple[Call, str]) -> Pairs:
    call, caller = match
    if caller != call.service:
        yield f"{caller} -> {call.service}", call


def describe(edge: str, values: Iterable[Call]) -> Pairs:
    calls = list(values)
    summary = {
        "calls": len(calls),
        "error_rate": sum(call.failed for call in calls) / len(calls),
        "retried": sum(1 for call in calls if call.retries > 0),
        "slowest_ms": max(call.millis for call in calls),
    }
    yield edge, summary


def run(path: str, output: str, **options: Any) -> None:
    callers = Job("callers").map(by_own_id).run(read_jsonl(path), **options)
    edges = Job("service map").map(by_parent_id).join(callers).map(link).reduce(describe)
    edges.run(read_jsonl(path), output=output, **options)
