"""Simple steps reach the columnar path, and give the bytes that the row path gives."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from daskmr.engine import one_process, planning
from daskmr.mrjob.compat import jobconf_from_env
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.protocol import JSONValueProtocol, PickleProtocol, TextProtocol
from daskmr.runtime import writing
from daskmr.runtime.columns import sort_columns
from tests.columnar.both_paths import tallies
from tests.mrjob.both_libraries import load, run


class Words(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word.lower(), 1

    def reducer(self, word, counts):
        yield word, sum(counts)


class Combined(Words):
    combiner = Words.reducer


class Counting(Words):
    def mapper(self, _, line):
        self.increment_counter("lines", "all, even blank")
        for word in line.split():
            if len(word) > 3:
                self.increment_counter("words", "long", 2)
            yield word, 1


class Latest(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--stars", type=int, default=1)

    def mapper(self, key, line):
        user, movie, stars, moment = line.split("\t")
        if int(stars) >= self.options.stars:
            yield (user, int(movie), key), int(moment)

    def reducer(self, key, moments):
        yield repr(key), max(moments)


class Truths(Words):
    def mapper(self, _, line):
        yield len(line) > 20, 1
        yield 1, 1


class Tuples(MRJob):
    def mapper(self, _, line):
        yield len(line), (line, 1)

    def reducer(self, length, values):
        yield length, repr(list(values))


class ByEnvironment(Words):
    VARIABLE = "map_input_file"

    def mapper(self, _, line):
        yield os.environ[self.VARIABLE], 1


class ByJobconf(Words):
    def mapper(self, _, line):
        yield jobconf_from_env("map.input.file"), 1


class Distinct(Words):
    def mapper(self, _, line):
        for word in sorted(set(line.split())):
            yield {"word": word} if len(word) > 4 else (word, 1.0), 1


class AsText(MRJob):
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = TextProtocol

    def mapper(self, _, line):
        yield line[:6], line[6:]

    def reducer(self, key, rests):
        for rest in rests:
            yield key, rest


class TextTotals(AsText):
    def combiner(self, key, rests):
        yield key, max(rests)

    def reducer(self, key, rests):
        yield key, str(len(list(rests)))


class WholeRecords(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol
    SORT_VALUES = True

    def mapper(self, _, record):
        yield record["of"][0]["author"], (len(record["of"]), record)

    def reducer(self, author, pairs):
        for _, record in pairs:
            yield record["of"][0]["score"] > 0.5, record


@pytest.mark.parametrize(
    ("job", "args", "is_compiled"),
    [
        (WholeRecords, "nested.jsonl", True),
        (Words, "prose.txt", True),
        (Combined, "prose.txt prose.txt.gz", True),
        (Counting, "prose.txt", True),
        (Latest, "ratings.tsv --stars 4", True),
        (Combined, "odd.txt prose.txt", None),
        (AsText, "prose.txt", True),
        (TextTotals, "prose.txt", True),
        (AsText, "odd.txt", None),
        (AsText, "ratings.tsv", False),
        (Distinct, "prose.txt", True),
        (Truths, "prose.txt", True),
        (Tuples, "prose.txt", True),
        (ByEnvironment, "prose.txt ratings.tsv", True),
        (ByJobconf, "prose.txt ratings.tsv", True),
    ],
)
def test_the_bytes_do_not_depend_on_compiling(job, args, is_compiled, inputs, monkeypatch):
    args = [*args.split(), "-r", "inline"]
    expected, counters = run(job, *args)
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    with job(args).make_runner() as runner:
        runner.run()
        assert b"".join(runner.cat_output()) == expected
        assert runner.counters() == counters
        batches = sum(task.tallies["batches compiled"] for task in runner.result.figures.tasks())
    assert is_compiled in (None, batches > 0)


class Stack(MRJob):
    SORT_VALUES = True

    def mapper(self, _, line):
        user, movie, stars, _ = line.split("\t")
        yield user, (int(movie), stars)

    def reducer(self, user, ratings):
        seen = []
        for movie, stars in ratings:
            if seen and seen[-1] > stars:
                yield user, (movie, seen.pop())
            seen.append(stars)


def test_columns_sort_the_values_of_a_reducer_that_is_not_compiled(inputs, monkeypatch):
    args = ["ratings.tsv", "-r", "inline"]
    expected, _ = run(Stack, *args)
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    monkeypatch.setattr(sort_columns, "_LEAST_RUN_PAIRS", 1)
    monkeypatch.setattr(writing, "_LEAST_BLOCK_PAIRS", 1)
    with Stack(args).make_runner() as runner:
        runner.run()
        assert b"".join(runner.cat_output()) == expected != b""
        assert (counts := tallies(runner.result))["batches of groups sorted in columns"], counts


STYLES = Path(__file__).with_name("jobs_in_columns.py")


@pytest.mark.parametrize(
    "name", [name for name, job in vars(load(STYLES, "mrjob")).items() if hasattr(job, "ARGS")]
)
def test_a_job_in_a_common_style_runs_compiled_and_gives_the_bytes_of_mrjob(
    name, inputs, monkeypatch
):
    theirs, job = (getattr(load(STYLES, library), name) for library in ("mrjob", "daskmr.mrjob"))
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    # The plan is then that of a parallel run, in which a reducer's output is sorted afterwards.
    monkeypatch.setattr(one_process, "with_one_reducer", lambda steps: steps)
    with job([*job.ARGS.split(), "-r", "inline"]).make_runner() as runner:
        runner.run()
        ours = b"".join(runner.cat_output()), runner.counters()
        tallies = sum((task.tallies for task in runner.result.figures.tasks()), Counter())
    assert ours == run(theirs, *job.ARGS.split(), "--num-cores", "1")
    assert tallies["batches compiled"]
    assert not [name for name in tallies if name.startswith("batches") and "fell back" in name]


@pytest.mark.parametrize(("name", "sorts"), [("Histogram", 0), ("Commonest", 2)])
def test_the_pairs_between_steps_are_sorted_only_if_their_order_can_be_seen(name, sorts):
    steps = getattr(load(STYLES, "daskmr.mrjob"), name)([]).to_job().steps
    assert sum(getattr(step, "calls_in_any_order", False) for step in steps) == sorts


class ByKeyFields(Words):
    def jobconf(self):
        return {"stream.num.map.output.key.fields": 2}


class Pickled(Words):
    INTERNAL_PROTOCOL = PickleProtocol


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        (ByKeyFields, r"mapper. is not compiled: \S+steps.py:\d+: .* gives .* key fields"),
        (Pickled, r"reducer. is not compiled: \S+steps.py:\d+: .* gets .* a protocol"),
    ],
)
def test_explain_says_why_a_method_stays_in_python(job, verdict, inputs, monkeypatch, capsys):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    with job(["prose.txt", "-r", "inline"]).make_runner() as runner:
        runner.explain()
    assert re.search(verdict, capsys.readouterr().out)
