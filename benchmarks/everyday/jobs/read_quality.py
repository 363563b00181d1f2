"""Quality control of a sequencing run: GC content, uncalled bases, long runs and base by cycle."""

from collections import Counter
from itertools import groupby
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


class MRReadQuality(MRJob):
    def mapper_init(self) -> None:
        self.cycles: Counter[tuple[int, str]] = Counter()

    def mapper(self, _: None, line: str) -> Pairs:
        if line.startswith(">"):
            return
        read = line.strip().upper()
        uncalled = read.count("N")
        yield ("uncalled", uncalled), 1
        if uncalled == len(read):
            return
        gc = read.count("G") + read.count("C")
        yield ("gc_percent", 100 * gc // (len(read) - uncalled)), 1
        yield ("longest_run", max(len(list(run)) for _, run in groupby(read))), 1
        for cycle, base in enumerate(read, start=1):
            self.cycles[cycle, base] += 1

    def mapper_final(self) -> Pairs:
        for (cycle, base), n in self.cycles.items():
            yield (f"cycle_{base}", cycle), n

    def combiner(self, key: Any, counts: Any) -> Pairs:
        yield key, sum(counts)

    def reducer(self, key: Any, counts: Any) -> Pairs:
        yield key, sum(counts)
