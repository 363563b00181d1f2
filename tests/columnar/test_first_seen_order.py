"""Reducers that give their keys in first-seen order are compiled, and keep that order."""

import random
from collections import Counter

import pytest

from daskmr import MapReduceTask, emit, process


def split(path, line):
    word, number = line.split()
    yield word, (int(number), word)


def first_and_last(word, values):
    yield word, 12 // values[0][0]
    yield len(values), values[-1]


def with_decorators(path, **options):
    task = MapReduceTask(verbose=False)
    task.map(split)
    task.reduce(first_and_last)
    return task.run(path, **options)


def with_process(path, **options):
    pipeline = process()
    pipeline.map(lambda line: emit(line.split()[0], line.split()[1]))
    pipeline.reduce(lambda word, numbers: numbers[0] + numbers[-1])
    return pipeline.run(path, **options)


@pytest.mark.parametrize("run", [with_decorators, with_process])
@pytest.mark.parametrize("odd_line", ["", f"w3 {2**70}\n"])
def test_the_pairs_and_their_order_are_those_of_rows(run, odd_line, tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "numbers.txt"
    lines = [f"w{rng.randrange(300)} {rng.randint(1, 9)}\n" for _ in range(2000)]
    path.write_text("".join([*lines[:900], odd_line, *lines[900:]]))
    expected = list(run(str(path), workers=1, compile=False))
    result = run(str(path), workers=1, partitions=3)
    assert list(result) == expected
    tallies = sum((task.tallies for task in result.figures.tasks()), Counter())
    assert tallies["batches of groups compiled"], dict(tallies)
