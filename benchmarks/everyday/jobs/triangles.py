"""The number of triangles that each node of a graph is in."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

EDGE = -1


class TriangleCount(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.read_edges, reducer=self.make_wedges),
            MRStep(reducer=self.close_wedges),
            MRStep(combiner=self.total, reducer=self.total),
        ]

    def read_edges(self, key: None, line: str) -> Pairs:
        if line[0] != "#":
            u, v = line.split("\t")
            if int(u) < int(v):
                yield int(u), int(v)
            elif int(v) < int(u):
                yield int(v), int(u)

    def make_wedges(self, u: int, values: Any) -> Pairs:
        # Each triangle is found once, from its lowest node.
        higher = sorted(set(values))
        for i in range(len(higher)):
            yield (u, higher[i]), EDGE
            for j in range(i + 1, len(higher)):
                yield (higher[i], higher[j]), u

    def close_wedges(self, ends: Any, values: Any) -> Pairs:
        centres = list(values)
        if EDGE in centres:
            for u in centres:
                if u != EDGE:
                    yield u, 1
                    yield ends[0], 1
                    yield ends[1], 1

    def total(self, node: int, values: Any) -> Pairs:
        yield node, sum(values)
