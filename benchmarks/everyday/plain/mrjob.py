"""A stand-in for `MRJob`, whose methods are called directly, with no JSON between the steps."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import chain
from typing import Any

from benchmarks.everyday.plain.job import count, peer
from benchmarks.everyday.plain.sources import read_text
from benchmarks.everyday.plain.steps import Each, Step, Stream, calling, reducing
from benchmarks.jobs import Pairs

METHODS = (
    "mapper_init",
    "mapper",
    "mapper_final",
    "combiner",
    "reducer_init",
    "reducer",
    "reducer_final",
)


class JSONValueProtocol:
    """As an INPUT_PROTOCOL."""


class MRStep:
    def __init__(self, **methods: Any) -> None:
        if unknown := methods.keys() - METHODS:
            raise NotImplementedError(f"the peers have no {min(unknown)}")
        self.methods = methods

    def task(self, role: str, default: Stream) -> Stream:
        init, main, final = (self.methods.get(role + end) for end in ("_init", "", "_final"))

        def phases(pairs: Pairs) -> Iterator[Pairs]:
            yield (init and init()) or ()
            yield calling(main)(pairs) if main else default(pairs)
            yield (final and final()) or ()

        return lambda pairs: chain.from_iterable(phases(pairs))

    def mapping(self) -> Iterator[Step]:
        if any(name.startswith("mapper") for name in self.methods):
            yield Each(self.task("mapper", iter))

    def reducing(self, sort_values: bool) -> Iterator[Step]:
        if not all(name.startswith("mapper") for name in self.methods):
            reduce = self.task("reducer", lambda groups: ((k, v) for k, vs in groups for v in vs))

            def finish(groups: Pairs) -> Pairs:
                if sort_values:
                    return reduce((key, iter(sorted(values))) for key, values in groups)
                return reduce((key, iter(values)) for key, values in groups)

            yield reducing(finish, self.methods.get("combiner"), "reducer_final" in self.methods)


class MRJob:
    INPUT_PROTOCOL: Any = None
    SORT_VALUES = False

    def __init__(self) -> None:
        self.arg_parser = ArgumentParser()
        self.configure_args()
        self.options = self.arg_parser.parse_args([])
        del self.arg_parser  # it cannot be pickled

    def configure_args(self) -> None:
        pass

    def add_passthru_arg(self, *names: str, **settings: Any) -> None:
        self.arg_parser.add_argument(*names, **settings)

    def increment_counter(self, group: str, counter: str, amount: int = 1) -> None:
        count(counter, amount)

    def steps(self) -> list[MRStep]:
        return [MRStep(**{name: getattr(self, name) for name in METHODS if hasattr(self, name)})]

    def run_on(self, path: str, output: str) -> None:
        source = read_text(path)._replace(keyed=False)
        if self.INPUT_PROTOCOL is JSONValueProtocol:
            source = source._replace(parse=lambda name, lines: map(json.loads, lines))
        steps: list[Step] = []
        for number in range(len(self.steps())):  # mappers and reducers do not share an instance
            steps += type(self)().steps()[number].mapping()
            steps += type(self)().steps()[number].reducing(self.SORT_VALUES)
        peer().save(source, steps, output)
