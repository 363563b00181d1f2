"""Functions of one string, which are evaluated once for each distinct string."""

import gc
import random
import weakref

import pytest

from daskmr import Job
from daskmr.columnar import budget
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler import calling, ir, remembering, rewriting
from daskmr.columnar.compiler.operations.registry import by_python
from daskmr.runtime.compiled import running
from tests.columnar.both_paths import same

SOURCE = """
from daskmr import count

def kind_of(agent):
    for needle in "bot", "curl":
        if needle in agent.lower():
            return needle
    if agent.endswith("!"):
        raise ValueError(agent)

def total(agent):
    n = 0
    for word in agent.split():
        if word == "x":
            break
        n += 12 // (len(word) - 4)
    return n

def counted(agent):
    for word in agent.split():
        count(word[:3])
    return len(agent)

def mapper(path, line):
    try:
        {}
    except (ValueError, ZeroDivisionError):
        yield "bad", line
"""
AGENTS = ["a Bot " + "é" * 70, "CURLY x y", "", "other one"]


@pytest.mark.parametrize("odd", [[], ["what !"] * 3])
@pytest.mark.parametrize(
    "statement",
    [
        "yield kind_of(line), total(line)",
        "for word in line.split(): yield kind_of(word), total(line)",
        "yield counted(line), line and kind_of(line[1:])",
    ],
)
def test_a_helper_gives_the_same(load, text, statement, odd):
    counts = same(Job().map(load(SOURCE.format(statement)).mapper), text((AGENTS * 9 + odd) * 2))
    assert counts["batches compiled"] and counts["records fell back"] == 2 * len(odd), counts


def test_a_helper_sees_each_string_once(load, text, monkeypatch):
    sizes, contains = [], Text.contains
    monkeypatch.setattr(Text, "contains", lambda *a: sizes.append(len(a[0])) or contains(*a))
    same(Job().map(load(SOURCE.format("yield kind_of(line), 1")).mapper), text(AGENTS * 20))
    assert max(sizes) == len(AGENTS)


IN_PYTHON = """
from dataclasses import dataclass

def spelled(x): return repr(x).upper()
def letters(word): return list(word.upper())
def number(word): return float(word.strip())

@dataclass(frozen=True)
class Padder:
    width: int
    def padded(self, word): return word.upper().center(self.width)

NARROW, WIDE = Padder(3), Padder(9)

def whole(words):
    found = []
    while len(found) < len(words):
        word = words[len(found)]
        found.append({0})
    return found

def calling(path, line):
    yield line, repr(whole(line.split()))

def looping(path, line):
    words, found = line.split(), []
    while len(found) < len(words):
        word = words[len(found)]
        found.append({0})
    yield line, repr(found)
"""


@pytest.mark.parametrize("mapper", ["calling", "looping"])
@pytest.mark.parametrize(
    "expression",
    [
        "[spelled(x) for x in (word, len(word), len(word) * 1.0, len(word) == 1, [word])]",
        "len({number(word), number(word)})",
        "(letters(word), NARROW.padded(word), WIDE.padded(word))",
        "list(spelled(word) for spelled in (len, spelled))",
    ],
)
def test_helpers_that_python_calls_give_the_same(load, text, monkeypatch, mapper, expression):
    tables, real, r = [], rewriting.Remembering, random.Random(expression)
    monkeypatch.setattr(rewriting, "Remembering", lambda f: tables.append(f) or real(f))
    monkeypatch.setattr(remembering, "MOST_MISSES", 30)
    words = ["1", "-0.0", "0", "nan", "7" * 300, "2e3"]
    lines = [" ".join(r.choices(words, k=r.randrange(9))) for _ in range(40)]
    job = Job().map(getattr(load(IN_PYTHON.format(expression)), mapper))
    counts = same(job, text([*lines, "1 x", "x"]), skip_errors=2)
    assert tables and counts["batches compiled"] and counts["records fell back"] <= 2, counts


def test_results_are_remembered_for_as_long_as_that_pays(monkeypatch):
    monkeypatch.setattr(remembering, "MOST_MISSES", 10)
    asked = []

    def double(word):
        asked.append(word)
        return word * 2

    table = remembering.Remembering(double)
    assert [table.call(word) for word in "ab" * 20] == ["aa", "bb"] * 20
    assert asked == ["a", "b"]
    assert [table.call(n) for n in range(10)] == list(range(0, 20, 2))
    assert table.call is not double
    assert [table.call(n) for n in range(10, 30)] == list(range(20, 60, 2))
    assert table.call is double


FOR_EACH_FILE = """
from daskmr.mrjob.job import MRJob

def bare(word): return word.strip().lower()
def first(word): return bare(word)[:1].upper()
def last(word): return bare(word)[-1:].upper()

class Ends(MRJob):
    def mapper_init(self):
        self.most = 9

    def mapper(self, _, line):
        words, found = line.split(), []
        while len(found) < min(len(words), self.most):
            found.append(first(words[len(found)]) + last(words[len(found)]))
        yield repr(found), 1
"""


@pytest.fixture
def run_without_collector(load, text):
    """Run the job in some source on three files. Nothing may wait for the cycle collector."""

    def run(source):
        files = [text(["one two", "three four", "five"]) for _ in range(3)]
        with load(source).Ends(["-r", "inline", *files]).make_runner() as runner:
            runner.run()

    gc.disable()
    yield run
    gc.enable()


def test_a_helper_has_one_table_which_goes_with_its_routine(run_without_collector, monkeypatch):
    tables, counts = weakref.WeakSet(), []

    def watched(function):
        tables.add(table := remembering.Remembering(function))
        counts.append(len(tables))
        return table

    monkeypatch.setattr(rewriting, "Remembering", watched)
    run_without_collector(FOR_EACH_FILE)
    assert counts == [1, 2, 3] * 3 and not tables


def test_a_refusal_does_not_keep_its_task_alive(run_without_collector, monkeypatch):
    made, real = [], running.Calls

    def watched(*arguments):
        made.append(weakref.ref(calls := real(*arguments)))
        return calls

    monkeypatch.setattr(running, "Calls", watched)
    run_without_collector(FOR_EACH_FILE.replace("repr(found)", "id(self.most)"))
    assert made and not any(each() for each in made)


@pytest.mark.parametrize(("size", "calls"), [(10, 100), (10_000, 200)])
def test_results_are_kept_for_later_batches_only_if_they_fit(size, calls):
    asked = []

    def padded(word):
        asked.append(word)
        return word.ljust(size)

    call = calling.PythonCall([by_python(padded, str, ir.Node("value", str))])
    outer = budget.set(2**20)
    try:
        for start in [*range(0, 100, 5)] * 2:
            words = [str(n) for n in range(start, start + 5)] * 9
            assert len(calling.by_python(call, [Text.of(words)], len(words), pytest.fail)) == 45
    finally:
        budget.reset(outer)
    assert len(asked) == calls
