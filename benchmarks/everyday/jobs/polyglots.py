"""Which languages are written by the same people, and how far do those people's posts reach?"""

import json
from collections import Counter
from itertools import permutations
from statistics import median
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

FEWEST_WORDS = 5  # the language of a shorter post is often guessed wrongly
FEWEST_POSTS = 2


class Polyglots(MRJob):
    def read_post(self, _: None, line: str) -> Pairs:
        try:
            post = json.loads(line)
            user, words = post["user"], post["text"].split()
        except (ValueError, KeyError):
            self.increment_counter("posts", "skipped")
            return
        if sum(1 for word in words if word[0].isalpha()) >= FEWEST_WORDS:
            yield user["id"], {"lang": post["lang"], "followers": user["followers"]}

    def languages_of(self, user: int, posts: Any) -> Pairs:
        written: Counter[str] = Counter()
        followers = 0
        for post in posts:
            written[post["lang"]] += 1
            followers = max(followers, post["followers"])
        languages = [lang for lang, n in written.items() if n >= FEWEST_POSTS]
        for lang in languages:
            yield lang, (None, followers)
        for lang, other in permutations(languages, 2):
            yield lang, (other, followers)

    def overlaps(self, lang: str, authors: Any) -> Pairs:
        everyone = 0
        bilingual: dict[str, list[int]] = {}
        for other, followers in authors:
            if other is None:
                everyone += 1
            else:
                bilingual.setdefault(other, []).append(followers)
        for other, audiences in bilingual.items():
            overlap = {
                "authors": len(audiences),
                "share": len(audiences) / everyone,
                "median_followers": float(median(audiences)),
            }
            yield f"{lang} and {other}", overlap

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.read_post, reducer=self.languages_of),
            MRStep(reducer=self.overlaps),
        ]
