"""Pair up neighbours in a graph by rounds of handshakes, so that nobody has two partners."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


def priority(a: int, b: int) -> tuple[int, int, int]:
    """A scrambled order of the edges, which is the same from either end."""
    low, high = min(a, b), max(a, b)
    return (low * 7_919 + high) * 2_654_435_761 % 1_000_003, low, high


class MRBuddyMatching(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--rounds", type=int, default=2, help="rounds of handshakes")

    def steps(self) -> list[MRStep]:
        steps = [MRStep(mapper=self.mapper_edges, reducer=self.reducer_nodes)]
        for _ in range(self.options.rounds):
            steps.append(MRStep(mapper=self.mapper_offer, reducer=self.reducer_accept))
            steps.append(MRStep(reducer=self.reducer_forget))
        return [*steps, MRStep(mapper=self.mapper_couples)]

    def mapper_edges(self, _: None, line: str) -> Pairs:
        if line.startswith("#"):
            return
        a, b = map(int, line.split())
        if a != b:
            yield a, b
            yield b, a

    def reducer_nodes(self, node: int, neighbours: Any) -> Pairs:
        yield node, {"free": sorted(set(neighbours)), "partner": None}

    def mapper_offer(self, node: int, state: dict[str, Any]) -> Pairs:
        if state["free"]:
            state["choice"] = max(state["free"], key=lambda other: priority(node, other))
            yield state["choice"], ("offer", node)
        yield node, ("state", state)

    def reducer_accept(self, node: int, messages: Any) -> Pairs:
        state: dict[str, Any] = {}
        offers = set()
        for kind, body in messages:
            if kind == "state":
                state = body
            else:
                offers.add(body)
        choice = state.pop("choice", None)
        if choice in offers:
            self.increment_counter("matching", "people paired")
            for other in state["free"]:
                yield other, ("taken", node)
            state = {"free": [], "partner": choice}
        yield node, ("state", state)

    def reducer_forget(self, node: int, values: Any) -> Pairs:
        messages = list(values)
        state = next(body for kind, body in messages if kind == "state")
        taken = {body for kind, body in messages if kind == "taken"}
        state["free"] = [other for other in state["free"] if other not in taken]
        yield node, state

    def mapper_couples(self, node: int, state: dict[str, Any]) -> Pairs:
        if state["partner"] is not None and node < state["partner"]:
            yield node, state["partner"]
