"""Folds and combiners work on columns, and give what they give on rows."""

import datetime as dt
import functools
import operator
import random
from collections import Counter

import numpy as np
import pytest

from daskmr import Job, agg
from daskmr.columnar import Unsupported
from daskmr.columnar.aggregates import folds
from daskmr.columnar.columns import Lists, from_values
from daskmr.columnar.columns.text import Text
from tests.columnar.both_paths import outcome, same, same_and_compiled
from tests.columnar.test_sorted_runs import lines

SEVERAL = {"n": agg.count, "mean": agg.mean, "spread": agg.variance, "best": agg.top(2)}
FOLDS = [agg.sum, agg.count, agg.min, agg.max, agg.mean, agg.variance, agg.stdev, agg.top(3)]
VALUES = [
    lambda rng: rng.randrange(-50, 50),
    lambda rng: rng.randrange(-(2 ** rng.choice([20, 31, 52, 63])), 2**20),
    lambda rng: rng.uniform(-1, 1) * 10.0 ** rng.randrange(-5, 17),
    lambda rng: rng.choice([0.0, -0.0, 0.1, 1e308, float("inf"), float("nan")]),
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.choice([1, 1.0, True, 2.5]),
    lambda rng: (rng.choice("ab"), rng.randrange(3)),
    lambda rng: (rng.randrange(30), rng.choice([0.5, 1.5, 2.5, float("nan")])),
    lambda rng: dt.datetime(2020, 1, rng.randint(1, 9)),
    lambda rng: rng.choice(["", "a", "é", None][: rng.choice([3, 3, 3, 4])]),
]


def as_lists(groups):
    items = from_values([item for group in groups for item in group], fresh=True)
    return Lists.of_lengths(items, np.array(list(map(len, groups))))


def is_done_in_columns(kernel, method, groups):
    try:
        ours = kernel(as_lists(groups)).tolist()
    except Unsupported:
        return False
    assert repr(ours) == repr(list(map(method, groups)))
    return True


@pytest.mark.parametrize("fold", [*FOLDS, agg.as_aggregator(SEVERAL)], ids=repr)
def test_kernels_give_what_the_methods_do(fold, examples=50):
    rng, done = random.Random(0), 0
    for example in range(examples):
        make = VALUES[example % len(VALUES)]
        groups = [[make(rng) for _ in range(rng.choice([1, 2, 20]))] for _ in range(6)]
        if is_done_in_columns(lambda lists: folds.summarised(fold, lists), fold.summarise, groups):
            parts = list(map(fold.summarise, groups))
            groups = [parts[:1], parts[1:3], parts]
            done += is_done_in_columns(lambda it: folds.concluded(fold, it), fold.conclude, groups)
    assert done >= examples // 5


def by_pair(path, line):
    word, number, row = line.split(",")
    yield (word, int(row) % 40), int(number) / 4


def sorted_set(key, values):
    yield key, sorted(values)


def ends(key, values):
    values = list(values)
    yield key, values[0] - values[-1] / 2


@pytest.mark.parametrize("fold", [agg.sum, agg.mean, SEVERAL, agg.distinct], ids=repr)
def test_a_fold_makes_no_key_before_its_answer_is_read(text, monkeypatch, fold):
    job, source = Job().map(by_pair).fold(fold), text(lines(3000, "abcdefghi", range(9)))
    same_and_compiled(job.map(sorted_set) if fold is agg.distinct else job, source)
    made, tolist = [], Text.tolist
    monkeypatch.setattr(Text, "tolist", lambda self: made.append(len(self)) or tolist(self))
    result = job.run(source, workers=1)
    assert result.figures.stages[0].total("records_out") == 360
    # Only the sample and the heavy keys are made, apart from the keys of sets and of the result.
    assert sum(made) < 50 + 360


def test_sums_of_ints_and_floats_keep_their_types(text, small_batches):
    def mixed(path, line):
        key, amount = line.split(",")
        yield key, (float(amount) if "." in amount else amount == "1" or int(amount))

    rng = random.Random(1)
    cells = [
        f"{n % 9},{rng.choice(['1', '7', '-2', '0.1'][: 3 + (n > 99 and n % 3 == 0)])}"
        for n in range(400)
    ]
    assert same(Job().map(mixed).fold(agg.sum), text(cells))["batches compiled"]


def test_a_combiner_gets_the_groups_that_it_gets_on_rows(text, small_batches):
    job = Job().map(by_pair).combine(ends).reduce(sorted_set)
    assert same(job, text(lines(900, numbers=range(9))))["batches compiled"]


@pytest.mark.parametrize("last", ["a,1.5,2", "a,1.5"])
def test_a_fold_of_numbers_is_compiled(text, last):
    def point(path, line):
        name, *numbers = line.split(",")
        yield name, [float(number) for number in numbers]

    centre = agg.Fold(
        create=lambda: ([0.0] * 2, 0),
        add=lambda acc, p: ([s + x for s, x in zip(acc[0], p)], acc[1] + 1),
        merge=lambda a, b: ([s + t for s, t in zip(a[0], b[0])], a[1] + b[1]),
    )
    source = text([*(f"{'ab'[n % 2]},{n / 7},{n}" for n in range(300)), last])
    counts = same(Job().map(point).fold(centre), source)
    assert counts["batches of groups compiled"] == (last == "a,1.5,2")


def tally(seen, value):
    band = value // 2
    seen[band] += 1
    return seen


def keep_latest(latest, value):
    if value > 1:
        latest[value % 1] = value
    return latest


def keep_large(kept, value):
    if value > 1:
        kept.append(value)
    return kept


def keep_stale(kept, value):
    if value < 2:
        last = value
    kept.append(last)
    return kept


@pytest.mark.parametrize(
    ("fold", "is_compiled"),
    [
        (agg.Fold(Counter, tally, operator.add), True),
        (agg.Fold(lambda: Counter(), tally, operator.add), True),
        (agg.Fold(dict, keep_latest, operator.or_), True),
        (agg.Fold(list, keep_large, operator.add), True),
        (agg.Fold(list, keep_stale, operator.add), False),
    ],
)
def test_a_fold_that_fills_a_container_is_compiled(text, fold, is_compiled):
    counts = same(Job().map(by_pair).fold(fold), text(lines(400, "ab", range(12))))
    assert bool(counts["batches of groups compiled"]) == is_compiled


def test_a_fold_whose_start_is_shared_is_not_compiled(text):
    shared = []
    job = Job().map(by_pair).fold(agg.Fold(lambda: shared, keep_large, operator.add))
    _, counts = outcome(job, text(lines(40, "ab", range(12))))
    assert counts["batches compiled"] and not counts["batches of groups compiled"]


@pytest.mark.parametrize("last", ["a,1", "a,0.1", "a,"])
def test_counters_are_summed_in_columns(text, small_batches, last):
    def counted(path, line):
        word, number = line.split(",")
        amount = float(number) if "." in number else len(number) - 2
        yield word, Counter({number[:1]: amount, "all": 1}) if number else 1

    source = text([*(f"{'ab'[n % 2]},{n * n}" for n in range(200)), last, "a,5"])
    counts = same(Job().map(counted).fold(agg.sum), source)
    assert counts["errors" if last == "a," else "batches of Counters added in columns"]


def by_day(path, line):
    word, number, row = line.split(",")
    day = dt.date(2024, 1, 1) + dt.timedelta(days=int(row) % 50)
    yield word + number, day


def by_moment(path, line):
    word, number, row = line.split(",")
    yield word, (dt.datetime.fromisoformat(f"2024-01-01T0{number}:00+0{int(row) % 3}:00"), "x")


def by_int(path, line):
    word, number, row = line.split(",")
    yield word + number, int(row) % 40 * 8


def ages(key, days):
    first = min(days)
    for day in days:
        yield (first.isoformat(), first.isocalendar()[1], f"{day:%b %H}", (day - first).days), key


def in_its_order(key, members):
    yield key, (len(members), list(members))


def of_several(key, answers):
    yield key, (answers["n"], len(answers["all"]), 8 in answers["all"], sorted(answers["all"]))


@pytest.mark.parametrize(
    "job",
    [
        Job().map(by_day).fold(agg.distinct).map(ages).fold(agg.count),
        Job().map(by_moment).fold(agg.distinct).map(sorted_set),
        Job().map(by_int).fold({"n": agg.count, "all": agg.distinct}).map(of_several),
    ],
)
def test_distinct_values_reach_a_compiled_mapper_as_columns(text, job):
    counts = same(job, text(lines(400, "abc", range(4))))
    assert counts["batches of pairs compiled"]
    assert not [reason for reason in counts if "fell back" in reason]


def test_a_compiled_mapper_sees_the_set_that_the_fold_would_give(text):
    job, source = Job().map(by_int).fold(agg.distinct), text(lines(400, "abc", range(4)))
    sets = list(job.run(source, workers=1))
    in_python = job.map(lambda key, members: id(key) and in_its_order(key, members))
    expected = list(in_python.run(source, workers=1))
    assert list(job.map(in_its_order).run(source, workers=1)) == expected
    assert list(job.map(lambda key, members: [(key, members)]).run(source, workers=1)) == sets


def line_by_size(path, line):
    for part in set(line.split(",")):
        yield len(part), line


def part_by_size(path, line):
    for part in set(line.split(",")):
        yield len(part), part


@pytest.mark.parametrize("mapper", [line_by_size, part_by_size])
def test_a_loop_over_a_set_gives_each_key_its_values_in_order(text, mapper):
    job = Job().map(mapper).reduce(lambda key, values: [(key, list(values))])
    same_and_compiled(job, text(lines(100, "abc", range(20))))


class Tally:
    def __init__(self):
        self.count, self.sizes = 0, []

    def add(self, size):
        self.count += 1
        self.sizes.append(size)
        return self

    def merge(self, other):
        return functools.reduce(Tally.add, other.sizes, self)


def test_the_accumulators_that_python_makes_become_columns(text, monkeypatch):
    monkeypatch.setattr("daskmr.runtime.loops.converting.SAMPLE_PAIRS", 20)
    fold = agg.Fold(Tally, Tally.add, Tally.merge, vars)
    job = Job().map(lambda _, line: [(line[:2], len(line))]).fold(fold)
    source = text(f"{n * n}" for n in range(400))
    assert same(job, source)["batches compiled"]
    first = job.run(source, workers=1).figures.stages[0].tasks[0]
    assert first.tallies["tasks whose rows became columns"]
