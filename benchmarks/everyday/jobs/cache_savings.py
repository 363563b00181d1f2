"""The bytes that a cache in front of a web server would save, if it kept each URL for a day."""

import posixpath
from typing import Any
from urllib.parse import urlsplit

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRCacheSavings(MRJob):
    def mapper_fetches(self, _: None, line: str) -> Pairs:
        try:
            before, request, after = line.split('"')[:3]
            method, url, _version = request.split()
            status, size = after.split()
        except ValueError:
            self.increment_counter("log", "bad lines")
            return
        if method == "GET" and status == "200":
            day = before[before.index("[") + 1 :].split(":")[0]
            yield (day, url), int(size)

    def reducer_url(self, key: Any, values: Any) -> Pairs:
        sizes = list(values)
        url = urlsplit(key[1])
        if url.query:
            yield "uncacheable", (len(sizes), 0, 0)
        else:
            kind = posixpath.splitext(url.path)[1] or "page"
            yield kind, (len(sizes), len(sizes) - 1, sum(sizes) - max(sizes))

    def reducer_kind(self, kind: str, values: Any) -> Pairs:
        requests = hits = saved = 0
        for r, h, s in values:
            requests += r
            hits += h
            saved += s
        yield kind, {"requests": requests, "hit_rate": hits / requests, "saved_mb": saved / 2**20}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_fetches, reducer=self.reducer_url),
            MRStep(reducer=self.reducer_kind),
        ]
