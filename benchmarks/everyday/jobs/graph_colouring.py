"""Colour a graph by Jones and Plassmann's rounds, so that no two neighbours share a colour."""

import zlib
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


def priority(node: str) -> tuple[int, str]:
    return zlib.crc32(node.encode()), node


class GraphColouring(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--rounds", type=int, default=24)

    def both_ways(self, _: None, line: str) -> Pairs:
        if not line.startswith("#"):
            a, b = line.split("\t")
            if a != b:
                yield a, b
                yield b, a

    def start(self, node: str, neighbours: Any) -> Pairs:
        """A node chooses once all its neighbours of higher priority have chosen."""
        neighbours = set(neighbours)
        mine = priority(node)
        lower = sorted(other for other in neighbours if priority(other) < mine)
        waiting = len(neighbours) - len(lower)
        yield node, {"colour": None, "waiting": waiting, "taken": [], "lower": lower}

    def choose(self, node: str, state: dict[str, Any]) -> Pairs:
        if state["colour"] is None and state["waiting"] == 0:
            colour = 0
            while colour in state["taken"]:
                colour += 1
            for other in state["lower"]:
                yield other, ("colour", colour)
            state = {"colour": colour}
        yield node, ("state", state)

    def listen(self, node: str, messages: Any) -> Pairs:
        heard = []
        for kind, body in messages:
            if kind == "state":
                state = body
            else:
                heard.append(body)
        if heard:
            state["waiting"] -= len(heard)
            state["taken"] = sorted(set(state["taken"] + heard))
        yield node, state

    def colour_of(self, node: str, state: dict[str, Any]) -> Pairs:
        yield "undecided" if state["colour"] is None else f"colour {state['colour']}", 1

    def total(self, colour: str, counts: Any) -> Pairs:
        yield colour, sum(counts)

    def steps(self) -> list[MRStep]:
        rounds = [MRStep(mapper=self.choose, reducer=self.listen)] * self.options.rounds
        return [
            MRStep(mapper=self.both_ways, reducer=self.start),
            *rounds,
            MRStep(mapper=self.colour_of, combiner=self.total, reducer=self.total),
        ]
