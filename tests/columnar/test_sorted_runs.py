"""Runs are ordered, and cross the shuffle, as columns."""

import pickle
import random

import pytest

from daskmr import Job
from daskmr.columnar.columns import from_values
from daskmr.columnar.text import Text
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
    monkeypatch.setattr("daskmr.columnar.storing._HEAD_WEIGHT", 0)
    result = Job().map(by_word).sort().run(source, workers=1)
    assert 0 < sum(made) < 100
    assert [key for key, _ in result] == sorted(map(str, range(5000)))


@pytest.mark.parametrize("odd", ["", "line\nend", "я" * 127, "x" * 255, "x" * 256])
@pytest.mark.parametrize("size", [3, 100])
def test_pickled_text_loads_as_it_was(odd, size):
    rows = [str(n).zfill(size) for n in range(300)] + [odd]
    column = from_values(rows)
    assert pickle.loads(pickle.dumps(column)).tolist() == column.tolist() == rows
