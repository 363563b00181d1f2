"""How many nodes of a graph have each in-degree and each out-degree."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRDegreeDistribution(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_ends, combiner=self.add, reducer=self.reducer_degree),
            MRStep(combiner=self.add, reducer=self.add),
        ]

    def mapper_ends(self, _: None, line: str) -> Pairs:
        line = line.strip()
        if line and not line.startswith("#"):
            source, target = map(int, line.split())
            yield ("out", source), 1
            yield ("in", target), 1

    def reducer_degree(self, key: Any, counts: Any) -> Pairs:
        direction = key[0]
        yield (direction, sum(counts)), 1

    def add(self, key: Any, counts: Any) -> Pairs:
        yield key, sum(counts)
