"""How many accounts are followed back by each tenth of those that they follow."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRFollowBacks(MRJob):
    def both_ends(self, _: None, line: str) -> Pairs:
        if line.startswith("#"):
            return
        follower, followed = line.split()
        if follower != followed:
            yield follower, ("follows", followed)
            yield followed, ("followed by", follower)

    def share_returned(self, account: str, links: Any) -> Pairs:
        following = set()
        followers = set()
        for kind, other in links:
            if kind == "follows":
                following.add(other)
            else:
                followers.add(other)
        if following:
            tenth = 10 * len(following & followers) // len(following)
            yield f"{tenth * 10}%", 1

    def total(self, share: str, accounts: Any) -> Pairs:
        yield share, sum(accounts)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.both_ends, reducer=self.share_returned),
            MRStep(reducer=self.total),
        ]
