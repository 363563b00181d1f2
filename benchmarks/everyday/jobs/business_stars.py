"""A scorecard for each business: its stars, weighted by useful votes, and how often it replies."""

from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, Pairs


class BusinessStars(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--since", default="2020-01-01", help="ignore older reviews")

    def mapper(self, _: None, review: dict[str, Any]) -> Pairs:
        if review["date"] < self.options.since:
            return
        info = {
            "stars": review["stars"],
            "weight": 1 + review["votes"].get("useful", 0),
            "replied": review["reply"] is not None,
        }
        yield review["business_id"], info

    def reducer(self, business_id: str, infos: Any) -> Pairs:
        histogram = [0] * 5
        weighted = weights = replies = 0
        for info in infos:
            histogram[info["stars"] - 1] += 1
            weighted += info["stars"] * info["weight"]
            weights += info["weight"]
            if info["replied"]:
                replies += 1
        card = {
            "stars": histogram,
            "score": weighted / weights,
            "reply_rate": replies / sum(histogram),
        }
        yield business_id, card
