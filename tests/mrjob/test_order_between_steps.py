"""A reducer that follows another gets its values in mrjob's order, with one shuffle between."""

import os
import random

import pytest

from daskmr.engine import one_process, planning
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.step import MRStep
from daskmr.plan.sizing import Sizing
from tests.columnar.both_paths import tallies
from tests.mrjob.both_libraries import load, run

CHAIN = """
from mrjob.job import MRJob
from mrjob.step import MRStep

class Chain(MRJob):
    def read(self, _, line):
        a, b, n, _ = map(int, line.split())
        yield {}, [a, b]

    def spread(self, key, pairs):
        for a, b in pairs:
            if {}:
                yield {}, [a, b]

    def gather(self, key, pairs):
        for place, (a, b) in enumerate(pairs):
            yield {}, {}

    def listed(self, key, values):
        yield key, list(values)

    def steps(self):
        reducers = [MRStep(reducer=self.gather), MRStep(reducer=self.listed)]
        return [MRStep(mapper=self.read, reducer=self.spread), *reducers]
"""
KEYS = [
    *("a", "b - 12", "None", "str(b)", "(a, b)", "[str(a), b % 3]", "b / 4", "{'of': a}"),
    *("a if b % 2 else str(a)", "'é\"'[: a % 3] + ' ' * (b % 2)", "[a] * (b % 3)"),
]
TESTS = ["True", "a == 3", "(a + b) % 3"]
VALUES = ["place", "[a, str(b), place]", "None if a % 2 else b", "{'a': a, 'at': [place] * 2}"]


@pytest.fixture(autouse=True)
def planned_as_in_parallel(monkeypatch):
    monkeypatch.setattr(one_process, "with_one_reducer", lambda steps: steps)


def test_random_chains_of_reducers_give_the_bytes_of_mrjob(inputs, tmp_path, monkeypatch):
    for seed in range(int(os.environ.get("EXAMPLES", 4))):
        r, path, in_columns = random.Random(seed), tmp_path / f"chain{seed}.py", seed % 3 > 0
        path.write_text(CHAIN.format(*map(r.choice, (KEYS, TESTS, KEYS, KEYS, VALUES))), "utf-8")
        monkeypatch.setattr(planning, "COMPILE_BYTES", 0 if in_columns else 2**30)
        job = load(path, "daskmr.mrjob").Chain(["ratings.tsv", "-r", "inline"])
        with job.make_runner() as runner:
            runner.run()
            ours, result = b"".join(runner.cat_output()), runner.result
        assert ours == run(load(path, "mrjob").Chain, "ratings.tsv", "--num-cores", "1")[0], seed
        assert len(result.figures.stages) == 5  # Sorting between the steps would take two more.
        assert bool(tallies(result)["batches of groups sorted in columns"]) == in_columns, seed


class OneKey(MRJob):
    def read(self, _, line):
        yield int(line), None

    def padded(self, n, _):
        yield None, [n, "x" * 2000]

    def listed(self, _, values):
        yield None, [n for n, _ in values]

    def steps(self):
        return [MRStep(mapper=self.read, reducer=self.padded), MRStep(reducer=self.listed)]


@pytest.mark.parametrize("is_expected", [True, False])
def test_a_hot_key_that_spills_keeps_the_order(is_expected, monkeypatch):
    monkeypatch.setattr(Sizing, "holds_any_group", lambda *_: not is_expected)
    result = OneKey([]).to_job().run(list(map(str, range(1500))), workers=1, memory="4MB")
    assert list(result) == [(None, sorted(range(1500), key=str))]
    assert bool(tallies(result)["spills of values to sort"]) != is_expected
