"""The twenty authors in each language whose posts reached the most followers."""

import json
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRTopAuthors(MRJob):
    def mapper_reach(self, _: None, line: str) -> Pairs:
        try:
            post = json.loads(line)
        except json.JSONDecodeError:
            return
        if "user" not in post:
            return
        user = post["user"]
        yield (post.get("lang", "und"), user["id"]), user["followers"]

    def reducer_author(self, key: Any, followers: Any) -> Pairs:
        lang, author = key
        posts = 0
        reach = 0
        for n in followers:
            posts += 1
            reach += n
        yield lang, (reach, posts, author)

    def reducer_rank(self, lang: str, authors: Any) -> Pairs:
        for rank, (reach, posts, author) in enumerate(sorted(authors, reverse=True)[:20], 1):
            yield (lang, rank), {"author": author, "posts": posts, "reach": reach}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_reach, reducer=self.reducer_author),
            MRStep(reducer=self.reducer_rank),
        ]
