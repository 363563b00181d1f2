"""Runs are ordered, and cross the shuffle, as columns."""

import pickle
import random

import pytest

from daskmr import Job
from daskmr.columnar.columns import from_values, packed
from daskmr.columnar.ordering import column_hashes
from daskmr.columnar.producing import Producer
from daskmr.columnar.text import Text
from daskmr.runtime import columns, combine_policy
from daskmr.shuffle.hashing import stable_hash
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
    assert counts["batches compiled"] and counts["batches fell back"]


def test_no_row_is_made_before_the_shuffle(text, monkeypatch):
    made, tolist = [], Text.tolist
    monkeypatch.setattr(Text, "tolist", lambda self: made.append(len(self)) or tolist(self))
    source = text(f"{n * 7919 % 5000},1,{n}" for n in range(5000))
    keys = [key for key, _ in Job().map(by_word).sort().run(source, workers=1)]
    assert keys == sorted(map(str, range(5000)))
    assert 0 < sum(made) < 100


@pytest.mark.parametrize("odd", ["", "line\nend", "я" * 127, "x" * 255, "x" * 256])
@pytest.mark.parametrize("size", [3, 100])
def test_packed_text_loads_as_it_was(odd, size):
    rows = [str(n).zfill(size) for n in range(300)] + [odd]
    column = from_values(rows)
    assert pickle.loads(pickle.dumps(packed(column))) == column.tolist() == rows


def listed(key, values):
    yield key, list(values)


@pytest.mark.parametrize("memory", ["100MB", "200kB"])
@pytest.mark.parametrize("mapper", [by_word, by_number, by_both])
def test_keys_too_many_to_group_cross_in_hash_order(text, monkeypatch, mapper, memory):
    runs, hashed_run = [], columns.hashed_run
    monkeypatch.setattr(columns, "hashed_run", lambda pairs: runs.append(1) or hashed_run(pairs))
    monkeypatch.setattr(combine_policy, "_TRIAL_PAIRS", 0)
    monkeypatch.setattr(combine_policy, "_LEAST_SAVING", 0)
    monkeypatch.setattr(Producer, "group_bytes", 2000)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 2000)
    source = text([*lines(500), f"a,{2**70},falls back", *lines(501)])
    other = {"a": 1, 7: 2, (True, "z"): 3}
    for job in Job().map(mapper).reduce(listed), Job().map(mapper).join(other, how="outer"):
        assert same(job, source, memory=memory)["batches fell back"]
    assert runs


@pytest.mark.parametrize(
    "keys", [["", "a", "\0", "é" * 16, "x" * 31], [""], ["a", "x" * 33], NUMBERS, [("a", 1.5)]]
)
def test_a_column_hashes_as_its_keys_do(keys):
    assert column_hashes(from_values(keys)).tolist() == list(map(stable_hash, keys))
