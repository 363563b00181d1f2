"""Paths that answered 404, how often, and the pages that link to them."""

from collections import Counter
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


class MRBrokenLinks(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        parts = line.split('"')
        try:
            url = parts[1].split()[1]
            status = int(parts[2].split()[0])
            referrer = parts[3]
        except (IndexError, ValueError):
            self.increment_counter("log", "malformed lines")
            return
        if status == 404:
            yield url.split("?")[0], referrer

    def reducer(self, path: str, referrers: Any) -> Pairs:
        counts = Counter(referrers)
        hits = sum(counts.values())
        del counts["-"]
        worst = sorted(counts, key=lambda page: (-counts[page], page))[:3]
        yield path, {"hits": hits, "linked_from": worst}
