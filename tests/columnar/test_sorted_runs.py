"""Runs are ordered, and cross the shuffle, as columns."""

import operator
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest

from daskmr import Job
from daskmr.columnar.columns import from_values
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.columnar.shuffling.ordering import Window
from daskmr.core.metrics import TaskMetrics
from daskmr.runtime.columns import sort_columns
from tests.columnar.both_paths import same, same_and_compiled

WORDS = ["", "a", "a\0", "é", "я" * 200, "same-prefix-1", "same-prefix-10", "same-prefix-2", "z"]
NUMBERS = [0, -1, 1, 2**62, 2**62 + 1, -(2**62), 7]


def by_word(path, line):
    word, number, row = line.split(",")
    yield word, (int(number), row)


def by_number(path, line):
    word, number, row = line.split(",")
    yield int(number), (word == "a", float(number), None, row)


def by_both(path, line):
    word, number, row = line.split(",")
    yield (int(number) > 0, word), row


def lines(count, words=WORDS, numbers=NUMBERS):
    rng = random.Random(count)
    return [f"{rng.choice(words)},{rng.choice(numbers)},{row}" for row in range(count)]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("mapper", [by_word, by_number, by_both])
def test_runs_are_those_of_the_row_path(text, mapper, reverse):
    job = Job().map(mapper).sort(reverse=reverse)
    same_and_compiled(job, text(lines(6000)), partitions=3)
    same_and_compiled(job, text(lines(1500)), memory="200kB")


def test_batches_that_fall_back_keep_their_place_among_ties(text, small_batches):
    source = text(lines(600, ["a", "b"], [1] * 80 + [2**70]))
    counts = same(Job().map(by_word).sort(), source)
    assert counts["batches compiled"] and counts["records fell back"]


def test_no_row_is_made_on_either_side_of_the_shuffle(text, monkeypatch):
    made, tolist = [], Text.tolist
    monkeypatch.setattr(Text, "tolist", lambda self: made.append(len(self)) or tolist(self))
    source = text(f"{n * 7919 % 5000},1,{n}" for n in range(5000))
    monkeypatch.setattr("daskmr.columnar.shuffling.storing._HEAD_WEIGHT", 0)
    result = Job().map(by_word).sort().run(source, workers=1)
    assert 0 < sum(made) < 100
    assert [key for key, _ in result] == sorted(map(str, range(5000)))


@pytest.mark.parametrize("odd", ["", "line\nend", "я" * 127, "x" * 255, "x" * 256])
@pytest.mark.parametrize("size", [3, 100])
def test_pickled_text_loads_as_it_was(odd, size):
    rows = [str(n).zfill(size) for n in range(300)] + [odd]
    column = from_values(rows)
    assert pickle.loads(pickle.dumps(column)).tolist() == column.tolist() == rows


def merged_windows(keys, size, in_rows=()):
    """Cut sorted keys into windows, whose values count up. Some windows are lists."""
    for number, start in enumerate(range(0, len(keys), size)):
        some = keys[start : start + size]
        values = np.arange(start, start + len(some))
        is_first = np.array([True, *map(operator.ne, some, some[1:])])
        window = Window(Columns(from_values(some), values), is_first, 100 * len(some))
        yield list(zip(some, values.tolist())) if number in in_rows else window


@pytest.mark.parametrize("size", [1, 3, 7, 10, 100])
@pytest.mark.parametrize(
    ("in_rows", "most", "least"), [((), 10**6, 1), ((1, 4), 10**6, 1), ((), 900, 1), ((), 10**6, 5)]
)
def test_a_group_that_spans_windows_is_whole(monkeypatch, size, in_rows, most, least):
    monkeypatch.setattr(sort_columns, "_LEAST_RUN_PAIRS", least)
    memory = SimpleNamespace(share=8 * most, metrics=TaskMetrics(0))
    keys = list("a" * 10 + "bcc" + "d" * 17 + "e" + "f" * 9)
    pairs, whole = [], []
    for batch in sort_columns.with_whole_groups(merged_windows(keys, size, in_rows), False, memory):
        if isinstance(batch, Columns):
            whole += (groups := list(zip(batch.keys.tolist(), batch.values.tolist())))
            batch = [(key, value) for key, values in groups for value in values]
        pairs += batch
    assert pairs == list(zip(keys, range(len(keys))))
    assert all(len(values) == keys.count(key) for key, values in whole)
    if not in_rows and most > 900:
        assert {"a", "d", "f"} <= dict(whole).keys()
