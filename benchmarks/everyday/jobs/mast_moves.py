"""Between which telephone masts people move, from each subscriber's calls in order of time."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRMastMoves(MRJob):
    SORT_VALUES = True

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_sightings, reducer=self.reducer_moves),
            MRStep(combiner=self.combiner_count, reducer=self.reducer_count),
        ]

    def mapper_sightings(self, _: None, line: str) -> Pairs:
        fields = line.split("|")
        day, clock = fields[2].split(" ")
        yield fields[0], (day, clock, fields[5])

    def reducer_moves(self, caller: str, sightings: Any) -> Pairs:
        last_day = last_mast = None
        for day, _clock, mast in sightings:
            if day == last_day and mast != last_mast:
                yield f"{last_mast}->{mast}", 1
            last_day, last_mast = day, mast

    def combiner_count(self, move: str, counts: Any) -> Pairs:
        yield move, sum(counts)

    def reducer_count(self, move: str, counts: Any) -> Pairs:
        total = sum(counts)
        if total >= 3:
            yield move, total
