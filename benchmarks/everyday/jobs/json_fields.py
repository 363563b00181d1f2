"""Work out the schema of nested JSON: the path of every field, and how often it has each type."""

from collections.abc import Iterator
from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, MRStep, Pairs


def leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from leaves(f"{path}.{name}", child)
    elif isinstance(value, list):
        for child in value:
            yield from leaves(path + "[]", child)
    else:
        yield path, type(value).__name__


class MRJsonFields(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def mapper_fields(self, _: None, record: dict[str, Any]) -> Pairs:
        for path, kind in leaves("$", record):
            yield (path, kind), 1

    def combiner_sum(self, field: Any, counts: Any) -> Pairs:
        yield field, sum(counts)

    def reducer_sum(self, field: Any, counts: Any) -> Pairs:
        path, kind = field
        yield path, (kind, sum(counts))

    def reducer_types(self, path: str, kinds: Any) -> Pairs:
        yield path, dict(kinds)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_fields, combiner=self.combiner_sum, reducer=self.reducer_sum),
            MRStep(reducer=self.reducer_types),
        ]
