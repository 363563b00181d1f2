"""Group an application's warnings and errors by message, with the variable parts masked."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


class MRErrorKinds(MRJob):
    def mapper_init(self) -> None:
        self.entry = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+ (\w+) \[(\w+)\] (.*)$")

    def normalise(self, message: str) -> str:
        message = re.sub(r"\d+\.\d+\.\d+\.\d+", "<ip>", message)
        message = re.sub(r"'[^']*'", "<text>", message)
        return re.sub(r"\d+", "<n>", message)

    def mapper(self, _: None, line: str) -> Pairs:
        m = self.entry.match(line)
        if m is None:  # part of a traceback
            return
        timestamp, level, service, message = m.groups()
        if level in ("WARNING", "ERROR"):
            seen = {"count": 1, "first": timestamp, "last": timestamp}
            yield (service, level, self.normalise(message)), seen

    def combiner(self, kind: Any, values: Any) -> Pairs:
        yield kind, merge(values)

    def reducer(self, kind: Any, values: Any) -> Pairs:
        yield kind, merge(values)


def merge(values: Any) -> dict[str, Any]:
    values = list(values)
    return {
        "count": sum(v["count"] for v in values),
        "first": min(v["first"] for v in values),
        "last": max(v["last"] for v in values),
    }
