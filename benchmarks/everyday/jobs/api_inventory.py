"""Lists the endpoints that an application's log shows in use, with their methods and services."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

NUMBER = re.compile(r"/\d+(?=/|$)")


def merged(usages: Any) -> dict[str, Any]:
    methods: dict[str, int] = {}
    services = set()
    days = []
    for usage in usages:
        for method, calls in usage["methods"].items():
            methods[method] = methods.get(method, 0) + calls
        services.update(usage["services"])
        days.append(usage["last_seen"])
    return {
        "methods": dict(sorted(methods.items())),
        "services": sorted(services),
        "last_seen": max(days),
    }


class MRApiInventory(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        head, found, details = line.partition(" request done ")
        if not found:
            return
        day, _time, _level, service = head.split()
        fields = dict(item.split("=", 1) for item in details.split())
        if fields["status"] == "404":
            self.increment_counter("requests", "not found")
            return
        endpoint = NUMBER.sub("/{id}", fields["path"])
        usage = {
            "methods": {fields["method"]: 1},
            "services": [service.strip("[]")],
            "last_seen": day,
        }
        yield endpoint, usage

    def combiner(self, endpoint: str, usages: Any) -> Pairs:
        yield endpoint, merged(usages)

    def reducer(self, endpoint: str, usages: Any) -> Pairs:
        usage = merged(usages)
        calls = sum(usage["methods"].values())
        usage["read_share"] = usage["methods"].get("GET", 0) / calls
        yield endpoint, usage
