"""Each year's most useful reviewers, by h-index: h reviews with at least h votes each."""

import heapq
from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, MRStep, Pairs


def h_index(votes: list[int]) -> int:
    h = 0
    for rank, n in enumerate(sorted(votes, reverse=True), start=1):
        if n < rank:
            break
        h = rank
    return h


class MRReviewerRanks(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--places", type=int, default=25)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_votes, reducer=self.reducer_index),
            MRStep(reducer=self.reducer_rank),
        ]

    def mapper_votes(self, _: None, review: dict[str, Any]) -> Pairs:
        words = len(review["text"].split())
        if words < 8:
            self.increment_counter("reviews", "too short")
            return
        year = int(review["date"].split("-")[0])
        yield (review["user_id"], year), (sum(review["votes"].values()), words)

    def reducer_index(self, key: Any, reviews: Any) -> Pairs:
        user, year = key
        votes, lengths = [], []
        for n, words in reviews:
            votes.append(n)
            lengths.append(words)
        if h := h_index(votes):
            card = {"user": user, "h": h, "votes": sum(votes), "reviews": len(votes)}
            card["mean_words"] = sum(lengths) / len(lengths)
            yield year, card

    def reducer_rank(self, year: int, cards: Any) -> Pairs:
        best = heapq.nlargest(
            self.options.places, cards, key=lambda c: (c["h"], c["votes"], c["user"])
        )
        for place, card in enumerate(best, start=1):
            yield (year, place), card
