"""Percentiles of the response time of each endpoint, from a log of key=value fields."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


def endpoint(path: str) -> str:
    return "/".join(":id" if part.isdigit() else part for part in path.split("/"))


def percentile(ordered: list[int], p: int) -> int:
    return ordered[min(len(ordered) - 1, len(ordered) * p // 100)]


class MRLatency(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        if "request done" not in line:
            return
        fields = dict(item.split("=", 1) for item in line.split() if "=" in item)
        yield f"{fields['method']} {endpoint(fields['path'])}", int(fields["duration_ms"])

    def reducer(self, name: str, durations: Any) -> Pairs:
        ordered = sorted(durations)
        stats = {f"p{p}": percentile(ordered, p) for p in (50, 95, 99)}
        stats["requests"] = len(ordered)
        yield name, stats
