"""The ten leading hashtags of each day and language, counted in the mapper."""

import json
from collections import Counter
from heapq import nlargest
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRTrending(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper_init=self.start_counts,
                mapper=self.count_tags,
                mapper_final=self.emit_counts,
                reducer=self.total_counts,
            ),
            MRStep(reducer=self.top_ten),
        ]

    def start_counts(self) -> None:
        self.counts: Counter[tuple[str, str, str]] = Counter()

    def count_tags(self, _: None, line: str) -> None:
        try:
            post = json.loads(line)
            day = post["created_at"].split("T")[0]
        except (ValueError, KeyError):
            self.increment_counter("posts", "skipped")
            return
        for tag in post.get("entities", {}).get("hashtags", []):
            self.counts[day, post["lang"], tag["text"].lower()] += 1

    def emit_counts(self) -> Pairs:
        yield from self.counts.items()

    def total_counts(self, key: Any, counts: Any) -> Pairs:
        day, lang, tag = key
        yield (day, lang), (sum(counts), tag)

    def top_ten(self, key: Any, tags: Any) -> Pairs:
        for n, tag in nlargest(10, tags):
            yield key, (tag, n)
