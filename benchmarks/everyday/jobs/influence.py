"""A few rounds of PageRank on who follows whom, with each node's links kept in a dict."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRInfluence(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--iterations", type=int, default=4)
        self.add_passthru_arg("--damping", type=float, default=0.85)

    def parse_mapper(self, _: None, line: str) -> Pairs:
        if not line.startswith("#"):
            follower, followed = line.split()
            yield follower, followed

    def node_reducer(self, node_id: str, followed: Any) -> Pairs:
        yield node_id, {"rank": 1.0, "links": list(followed)}

    def share_mapper(self, node_id: str, node: dict[str, Any]) -> Pairs:
        yield node_id, node
        for link in node["links"]:
            yield link, node["rank"] / len(node["links"])

    def rank_reducer(self, node_id: str, values: Any) -> Pairs:
        links = []
        received = 0.0
        for value in values:
            if isinstance(value, dict):
                links = value["links"]
            else:
                received += value
        d = self.options.damping
        yield node_id, {"rank": 1 - d + d * received, "links": links}

    def output_mapper(self, node_id: str, node: dict[str, Any]) -> Pairs:
        yield node_id, node["rank"]

    def steps(self) -> list[MRStep]:
        one_round = MRStep(mapper=self.share_mapper, reducer=self.rank_reducer)
        return [
            MRStep(mapper=self.parse_mapper, reducer=self.node_reducer),
            *[one_round] * self.options.iterations,
            MRStep(mapper=self.output_mapper),
        ]
