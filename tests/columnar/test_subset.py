"""Constructs and inputs at the edge of the subset, which the generated mappers do not reach."""

import ast
import csv
import io
import json
import linecache
import logging
import tracemalloc

import pandas as pd
import pytest

import daskmr
from daskmr import Job, JobError, agg, count, read_jsonl, read_parquet
from tests.columnar.both_paths import same, same_and_compiled
from tests.columnar.reducers import listed


def test_counters_come_in_the_order_that_python_meets_them(text):
    def mapper(path, line):
        for word in line.split():
            if word == "a":
                count("first in the source")
            else:
                count("first in the data")
            yield word, 1
        count("lines")

    for lines in ["b a"], ["", "a b"], ["b", "a"]:
        same_and_compiled(Job().map(mapper).fold(agg.sum), text(lines))


def test_a_loop_within_a_loop_does_not_hold_all_its_turns(text):
    def twins(path, line):
        for word in line.split():
            for other in line.split():
                if word is None or other is None:
                    yield word, 1
        yield "lines", 1

    job, source = Job().map(twins).fold(agg.sum), text(["a b " * 50] * 100)
    job.run(text(["a b"]), workers=1)
    tracemalloc.start()
    try:
        assert job.run(source, workers=1, memory="16MB").to_dict() == {"lines": 100}
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_files_whose_categories_together_outgrow_their_codes(tmp_path):
    for number in range(4):
        stores = pd.Categorical([f"{number}-{n}" for n in range(100)])
        pd.DataFrame({"store": stores}).to_parquet(tmp_path / f"{number}.parquet")
    job = Job().map(lambda path, sale: [(sale["store"], 1)]).fold(agg.sum)
    assert same(job, read_parquet(tmp_path), partitions=1)["batches compiled"]


@pytest.mark.usefixtures("small_batches")
def test_values_with_gaps_reach_a_reducer(text):
    source = read_jsonl(text(['{"n": 1}', '{"n": null}', '{"n": 2}'] * 40, ".jsonl"))
    for mapper in (lambda path, r: [("k", r["n"])], lambda path, r: [("k", (1, r["n"]))]):
        same_and_compiled(Job().map(mapper).reduce(listed), source)


def test_fields_that_some_records_lack(text):
    def mapper(path, sale):
        if "store" in sale:
            yield sale["store"], sale.get("units", 1)

    lines = ['{"store": "a", "units": 5}', '{"units": 2}', '{"store": "a"}', "{}"]
    same_and_compiled(Job().map(mapper).fold(agg.sum), read_jsonl(text(lines, ".jsonl")))


@pytest.mark.parametrize(
    "body",
    [
        "yield r['s'].get('a', 0), 1",
        "for n, key in enumerate(TABLE): yield key, n",
        "for n in range(r['x']): yield n, 1",
        "for char in r['n']: yield char, 1",
        "first, *rest = r['s']; yield first, rest",
        "yield r['s'][r['x']], 1",
        "yield [10, 20][-r['n']], 1",
        "yield r['n'] ** -1, (-r['x']) ** 0.5",
    ],
)
def test_operands_of_another_type_are_left_to_python(load, text, body):
    module = load(f"TABLE = {{1: 5, 0: 6}}\ndef mapper(path, r):\n    {body}\n")
    source = read_jsonl(text(['{"s": "abc", "n": 1, "x": 2.0}'], ".jsonl"))
    same(Job().map(module.mapper).reduce(listed), source)


def test_a_handler_that_only_reports_stays_compiled(text):
    def mapper(path, line):
        try:
            yield "sum", int(line)
        except ValueError as error:
            logging.getLogger(__name__).warning("bad line: %s", error)
            print(line)
            count("bad")

    same_and_compiled(Job().map(mapper).fold(agg.sum), text(["1", "2"]))


def test_a_mapper_that_returns_in_place_of_emitting_still_fails(text):
    with pytest.raises(JobError, match="emitted nothing"), daskmr.process(workers=1) as steps:
        steps.seed(daskmr.read_text(text(["a b"])))
        steps.map(lambda line: line.split())
        steps.reduce(lambda word, ones: sum(ones))


def test_a_notebook_cell_with_its_own_import(text, monkeypatch):
    cell = "import re\ndef mapper(path, line):\n    yield len(re.findall('[ab]+', line)), 1\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    names = {"__name__": "__main__"}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), names)
    same_and_compiled(Job().map(names["mapper"]).fold(agg.sum), text(["a b", "c"]))


def parsing(path, line):
    if line.startswith("#"):
        return
    sale = json.loads(line)
    if sale.get("units"):
        yield sale["store"], sale["units"]


def test_json_that_the_mapper_parses(text):
    lines = ['{"store": "é", "units": 2, "x": [{}]}', "# note", ' {"store": "b"} ']
    same_and_compiled(Job().map(parsing).fold(agg.sum), text(lines * 60))


@pytest.mark.parametrize(
    "odd",
    [
        "",
        "[1]",
        "null",
        "{} {}",
        '\ufeff{"units": 0}',
        '{"x": "a\tb"}',
        '{"x": "\\q"}',
        '{"x": "\\ud800"}',
        '{"x": 01}',
        '{"x": [1,]}',
        '{"x": NaN}',
        '{"store": "a", "units": 1e999}',
        '{"store": "a", "units": 99999999999999999999}',
        '{"store": "a", "units": 1, "\\u0075nits": 5}',
        '{"store": ["a"], "units": 1}',
    ],
)
def test_odd_json_is_left_to_python(text, odd):
    same(Job().map(parsing).fold(agg.sum), text(['{"store": "a", "units": 1}', odd]))


@pytest.mark.usefixtures("small_batches")
def test_a_method_of_the_users_is_not_taken_for_a_loggers(text):
    class Mapper:
        limit = 100

        def error(self):
            self.limit = 0

        def __call__(self, path, line):
            try:
                yield "sum", min(int(line), self.limit)
            except ValueError:
                self.error()

    source = text(["1"] * 300 + ["?"] + ["1"] * 900)
    assert Job().map(Mapper()).fold(agg.sum).run(source, workers=1).to_dict() == {"sum": 300}


def test_each_mapper_may_change_the_value_that_it_is_given(text):
    def twice(path, line):
        node = {"name": line, "seen": 0}
        yield 1, node
        yield 2, node

    def visit(key, node):
        node["seen"] += key
        yield key, node

    def first(key, nodes):
        yield from [(key, nodes[0])] * 2

    job = Job().map(twice).map(visit).reduce(first).map(visit)
    counts = same(job, text("abc"))
    assert counts["batches compiled"] and counts["batches of pairs compiled"]
    assert not [outcome for outcome in counts if "fell back" in outcome or "spliced" in outcome]


def test_a_line_may_be_read_by_a_dict_reader(text):
    def named(path, line):
        for row in csv.DictReader([line], ["a", "b"], delimiter=";"):
            yield row["a"], row
        yield "first", next(csv.DictReader(io.StringIO(line), fieldnames=("c",)), None)

    counts = same(Job().map(named), text(["1;2", "x;é", "1", "1;2;3", "", "4;"]))
    assert counts["batches compiled"] and counts["records fell back"] == 3
