"""Finds communities in a graph by a few rounds of label propagation, and gives their sizes."""

from collections import Counter
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRCommunities(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--rounds", type=int, default=3)

    def read_edge(self, _: None, line: str) -> Pairs:
        if line.startswith("#"):
            return
        a, b = map(int, line.split())
        if a != b:
            yield a, b
            yield b, a

    def make_node(self, node_id: int, others: Any) -> Pairs:
        yield node_id, {"label": node_id, "links": sorted(set(others))}

    def send_label(self, node_id: int, node: dict[str, Any]) -> Pairs:
        yield node_id, ("node", node)
        for other in node["links"]:
            yield other, ("vote", node["label"])

    def adopt_label(self, node_id: int, messages: Any) -> Pairs:
        votes: Counter[int] = Counter()
        for kind, body in messages:
            if kind == "node":
                node = body
            else:
                votes[body] += 1
        votes[node["label"]] += 1
        winner = min(votes, key=lambda label: (-votes[label], label))
        yield node_id, {"label": winner, "links": node["links"]}

    def by_label(self, node_id: int, node: dict[str, Any]) -> Pairs:
        yield node["label"], (len(node["links"]), node_id)

    def describe(self, label: int, values: Any) -> Pairs:
        members = list(values)
        if len(members) >= 3:
            degree, hub = max(members)
            yield label, {"members": len(members), "hub": hub, "hub_degree": degree}

    def steps(self) -> list[MRStep]:
        vote = MRStep(mapper=self.send_label, reducer=self.adopt_label)
        return [
            MRStep(mapper=self.read_edge, reducer=self.make_node),
            *[vote] * self.options.rounds,
            MRStep(mapper=self.by_label, reducer=self.describe),
        ]
