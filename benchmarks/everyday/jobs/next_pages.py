"""Which pages to prefetch: for each one, those that its visitors most often ask for next."""

import re
from datetime import datetime
from itertools import pairwise
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

REQUEST = re.compile(
    r'(?P<address>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "GET (?P<url>\S+) [^"]*" (?P<status>\d{3}) '
)
ASSETS = (".png", ".js", ".css")
LONGEST_PAUSE = 600


class MRNextPages(MRJob):
    def view_mapper(self, _: None, line: str) -> Pairs:
        match = REQUEST.match(line)
        if not match or match["status"] not in ("200", "304"):
            return
        page = match["url"].split("?")[0]
        if page.endswith(ASSETS) or "bot" in line.rsplit('"', 2)[1].lower():
            self.increment_counter("skipped", "assets and bots")
            return
        when = datetime.strptime(match["time"], "%d/%b/%Y:%H:%M:%S %z")
        yield match["address"], (when.timestamp(), page)

    def move_reducer(self, address: str, views: Any) -> Pairs:
        for (left, page), (arrived, following) in pairwise(sorted(views)):
            if page != following and arrived - left <= LONGEST_PAUSE:
                yield (page, following), 1

    def count_combiner(self, move: Any, counts: Any) -> Pairs:
        yield move, sum(counts)

    def count_reducer(self, move: Any, counts: Any) -> Pairs:
        page, following = move
        yield page, (following, sum(counts))

    def likeliest_reducer(self, page: str, moves: Any) -> Pairs:
        moves = sorted(moves, key=lambda move: (-move[1], move[0]))
        total = sum(n for _, n in moves)
        if total >= 5:
            yield page, [{"page": following, "chance": n / total} for following, n in moves[:3]]

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.view_mapper, reducer=self.move_reducer),
            MRStep(combiner=self.count_combiner, reducer=self.count_reducer),
            MRStep(reducer=self.likeliest_reducer),
        ]
