"""Which sites send visitors, and which search terms."""

from typing import Any
from urllib.parse import parse_qs, urlparse

from benchmarks.everyday.mrjob import MRJob, Pairs

OWN_SITE = "shop.example"


class MRReferrers(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        try:
            referrer = line.split('"')[3]
        except IndexError:
            self.increment_counter("log", "malformed")
            return
        if referrer == "-":
            return
        url = urlparse(referrer)
        site = url.netloc.lower().removeprefix("www.")
        if site == OWN_SITE:
            return
        yield ("site", site), 1
        for query in parse_qs(url.query).get("q", []):
            for term in query.lower().split():
                yield ("term", term), 1

    def combiner(self, key: Any, counts: Any) -> Pairs:
        yield key, sum(counts)

    def reducer(self, key: Any, counts: Any) -> Pairs:
        yield key, sum(counts)
