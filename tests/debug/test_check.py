import functools
import random
import statistics
import threading
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from daskmr import (
    CheckError,
    Fold,
    Job,
    JobError,
    MapReduceTask,
    PlanError,
    agg,
    emit,
    from_pairs,
    process,
)
from daskmr.debug.checking.comparing import same, shape_of
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.protocol import ReprProtocol

RNG = random.Random(1)
SCORES = [(RNG.choice(["ant", "bee", "cat"]), RNG.randrange(1, 30)) for _ in range(60)]
LINES = [f"{name} {score}" for name, score in SCORES]


def reducing(fn):
    def reducer(key, values):
        yield key, fn(values)

    return reducer


def reused(fn):
    return Job().combine(reducing(fn)).reduce(reducing(fn))


def swapped_fields(parts):
    def two(a, b):
        return {"means": a["count"] + b["count"], "count": a["means"] + b["means"]}

    return functools.reduce(two, parts)


def one_dict_for_all(key, value, row={}):  # noqa: B006
    row["score"] = value
    yield key, row


def growing_list(key, values):
    so_far = []
    for value in values:
        so_far.append(value)
        yield key, so_far


def first_sight(key, value, seen=set()):  # noqa: B006
    if value not in seen:
        seen.add(value)
        yield key, value


def numbered(key, values, keys=[]):  # noqa: B006
    keys.append(key)
    yield len(keys), key


def add_to_first(parts):
    for part in parts[1:]:
        parts[0]["n"] += part["n"]
    return parts[0]["n"]


def share_of_all():
    everything = [0]

    def note(key, value):
        everything[0] += value
        yield key, value

    return Job().map(note).reduce(lambda key, values: [(key, sum(values) / everything[0])])


def without_header(pairs):
    next(pairs, None)
    return pairs


def appended(values, value):
    values.append(value)
    return values


class Tally:
    calls = 0

    def __call__(self, key, value):
        Tally.calls += 1
        yield key, Tally.calls


def counted_in_place(key, row):
    row["n"] += 1
    yield key, row["n"]


ONE, SHARED = {"n": 1}, []
TWICE = Job().map(lambda key, value: [(key, {"n": value})] * 2)
CARS = Job().map(lambda key, value: [(key, {"means": value, "count": 1})])
COMBINER, STATE = r"\(combine '\w+'\) changes the answer", "keeps state that leaks"

WRONG = {
    "mean as a combiner": (reused(statistics.fmean), COMBINER),
    "len as a combiner": (reused(len), COMBINER),
    "median as a combiner": (reused(statistics.median_low), COMBINER),
    "sum of squares as a combiner": (reused(lambda vs: sum(v * v for v in vs)), COMBINER),
    "swapped fields": (
        CARS.combine(reducing(swapped_fields)).reduce(reducing(swapped_fields)),
        COMBINER,
    ),
    "threshold in a combiner": (
        Job().combine(lambda k, vs: [(k, sum(vs))] * (sum(vs) > 5)).reduce(reducing(sum)),
        COMBINER,
    ),
    "reducer that needs its combiner": (
        Job().combine(reducing(list)).reduce(reducing(lambda vs: sum(map(sum, vs)))),
        r"without the combiner: a failure in step 2 \(reduce\): TypeError",
    ),
    "combiner that changes the type": (
        Job().combine(reducing(set)).reduce(reducing(sum)),
        r"combined once: a failure in step 2",
    ),
    "combiner that changes the key": (
        Job().combine(lambda k, vs: [(k.upper(), sum(vs))]).reduce(reducing(sum)),
        COMBINER,
    ),
    "fold that merges by adding one": (
        Job().fold(Fold(int, lambda n, _: n + 1, lambda a, b: a + bool(b))),
        "folded in parts",
    ),
    "fold that merges backwards": (
        Job().fold({"all": Fold(list, appended, lambda a, b: b + a)}),
        "folded in parts",
    ),
    "fold with one accumulator": (
        Job().fold(Fold(lambda: SHARED, appended, list.__add__)),
        r"\(fold 'appended'\) " + STATE,
    ),
    "duplicates dropped by a set": (Job().map(first_sight), STATE),
    "keys numbered by a counter": (Job().reduce(numbered), STATE),
    "class attribute": (Job().map(Tally()), STATE),
    "total kept for a later step": (share_of_all(), "step 2 .* leaks from an earlier step"),
    "header skipped in each task": (Job().map_partitions(without_header), "split into tasks"),
    "random sample": (Job().map(lambda k, v: [(k, v)] * (random.random() < 0.5)), "nondeterm"),
    "clock": (Job().map(lambda k, v: [(k, time.time())]), "nondeterministic"),
    "random sort": (Job().sort(by=lambda k, v: random.random()), r"\(sort .* nondeterministic"),
    "hash of text": (Job().map(lambda k, v: [(hash(k) % 100, v)]), "in another process"),
    "order of a set": (
        Job().reduce(reducing(lambda vs: list(set(map(str, vs))))),
        "in another process",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_job_is_caught(name):
    job, message = WRONG[name]
    with pytest.raises(CheckError, match=message):
        job.check(from_pairs(SCORES))


def test_a_finding_shows_a_smallest_example_with_both_answers():
    with pytest.raises(AssertionError) as raised:
        reused(statistics.fmean).check(from_pairs([("b", 1)] * 9 + [("a", n) for n in (2, 3, 10)]))
    assert str(raised.value).splitlines()[:4] == [
        "step 1 (combine 'reducer') changes the answer",
        "  given: ('a', [2, 3, 10])",
        "  without the combiner: ('a', 5.0)",
        "  combined in two halves: ('a', 4.25)",
    ]


@functools.cache
def slow_square(number):
    return number * number


def with_memo(key, value, memo={}):  # noqa: B006
    yield key, memo.setdefault(value, slow_square(value))


def counted_in_the_task(pairs):
    return Counter(key for key, _ in pairs).items()


class Box:
    def __init__(self, content):
        self.content = content


TENTHS = Job().map(lambda key, value: [(key, value / 10), (key, -0.3), (key, 0.1)])


def summed(job, finish):
    return job.combine(reducing(sum)).reduce(reducing(lambda values: finish(sum(values))))


RIGHT = {
    "float sum": summed(TENTHS, float),
    "float sum as text": summed(TENTHS, "total {}".format),
    "float sum that is cut to a whole number": summed(TENTHS, int),
    "float sum that cancels": summed(
        Job().map(lambda k, v: [(k, v * 0.1), (k, 0.7), (k, -v / 10), (k, -0.7)]), float
    ),
    "single precision": summed(Job().map(lambda k, v: [(k, np.float32([v / 7, 1]))]), Box),
    "first value": reused(lambda values: values[0]),
    "text joined in order": reused(lambda values: "-".join(map(str, values))),
    "sorted values": Job().reduce(reducing(list), sort_values=True).top(2),
    "reducer that sorts in place": Job().reduce(lambda k, vs: [(k, vs.sort() or vs)]),
    "pairs from a set": Job().map(lambda k, v: [(c, v) for c in set(k)]).fold(agg.distinct),
    "one dict for every pair": Job().map(one_dict_for_all),
    "mapper that changes a value that it gets twice": (
        TWICE.map(lambda key, row: [(key, row)]).map(counted_in_place)
    ),
    "one dict for every pair, kept by the next step": (
        Job().map(one_dict_for_all).map_partitions(list)
    ),
    "list that grows": Job().reduce(growing_list),
    "reducer that changes a value that was yielded twice": (
        Job().map(lambda key, _: [(key, ONE)]).reduce(reducing(add_to_first))
    ),
    "cache": Job().map(with_memo),
    "seeded by the record": Job().map(lambda k, v: [(k, random.Random(k).random())]),
    "counting in the task": Job().map_partitions(counted_in_the_task).fold(agg.sum),
    "batches": Job().map_batches(lambda frame: ("n", [1] * len(frame))).fold(agg.sum),
    "fold from ten": Job().fold(Fold(lambda: 10, int.__add__, int.__add__)),
    "join": Job().join({"ant": 1}, how="outer").fold(agg.count).sort(by=lambda k, v: -v),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_job_passes(name):
    assert "passed on 60 pairs" in RIGHT[name].check(from_pairs(SCORES))


def test_the_summary_says_what_the_sample_could_not_test():
    job = reused(statistics.fmean).map(lambda key, value: None).sort()
    summary = job.check({"a": 1, "b": 2, "c": 3}, limit=2)
    lines = summary.splitlines()
    assert repr(summary) == summary
    assert lines[0].endswith("2 pairs, up to 1 for one key; a fair test needs a key with 3 or more")
    assert lines[3] == "step 4 (sort by key) was not tried: no pair reached it"
    with pytest.raises(PlanError, match="no records"):
        job.check([])


def test_a_failure_names_its_line_and_nothing_here_is_changed(tmp_path, capfd):
    (tmp_path / "in.txt").write_text("1\nx\n")
    seen = []
    job = Job().map(lambda _, line: [(seen.append(line), int(line))])
    with pytest.raises(JobError, match=r"in\.txt:2: ValueError"):
        job.check(tmp_path / "in.txt")
    job.map(print).check(["1"])
    assert seen == []
    assert capfd.readouterr() == ("", "")


def test_a_callback_may_print_what_the_locale_cannot_encode():
    assert "passed" in Job().map(lambda key, value: [(key, print("\udc80"))]).check([1])


def test_what_no_worker_could_get_is_named():
    lock = threading.Lock()
    with pytest.raises(JobError, match=r"lock is .* cannot be pickled"):
        Job().map(lambda key, value: [(key, lock.locked())]).check([1])


def test_a_task_is_checked_inside_its_loops(capsys):
    t = MapReduceTask()
    with t.repeated() as r:
        r.map(lambda key, value: [(0, value)])
    assert t.check([1, 2, 9]).count("step 1 (map lambda) passed") == 2
    r.combine(reducing(statistics.fmean))
    r.reduce(reducing(statistics.fmean))
    with pytest.raises(CheckError, match="step 2 " + COMBINER):
        t.check([1, 2, 9])
    assert capsys.readouterr().out == ""


def test_a_front_ends_mapper_may_change_its_value_because_it_gets_a_copy():
    t = MapReduceTask(verbose=False, workers=1)
    t.map(lambda key, value: [(key, {"n": value})] * 2)
    t.map(counted_in_place)
    assert t([5]) == [(0, 6), (0, 6)]
    assert "step 2 (map counted_in_place) passed" in t.check([5])


def test_a_pipeline_is_checked():
    p = process()
    p.map(lambda pair: emit(pair[0], means=pair[1], count=1))
    p.reduce(p.combine(lambda country, parts: swapped_fields(parts)))
    with pytest.raises(CheckError, match=COMBINER):
        p.check(SCORES)


class Total(MRJob):
    def mapper(self, _, line):
        name, score = line.split()
        yield name, int(score) / 10

    def reducer(self, name, scores):
        yield name, sum(scores)

    combiner = reducer


class Mean(Total):
    def reducer(self, name, scores):
        yield name, statistics.fmean(scores)

    combiner = reducer


class LinesInTask(MRJob):
    def mapper_init(self):
        self.lines = 0

    def mapper(self, _, line):
        self.lines += 1

    def mapper_final(self):
        yield "lines", self.lines


class Lines(LinesInTask):
    def reducer(self, key, counts):
        yield key, sum(counts)


class Letters(MRJob):
    INTERNAL_PROTOCOL = ReprProtocol

    def mapper(self, _, line):
        yield "letters", set(line)

    def reducer(self, key, sets):
        yield key, sorted(set().union(*sets))


def test_an_mrjob_is_checked():
    assert "passed on 3 pairs" in Letters([]).check(LINES, limit=3)
    assert "passed on 12 pairs" in Total([]).check(LINES, limit=12)
    assert "passed on 4 pairs" in Lines([]).check(LINES, limit=4)
    with pytest.raises(CheckError, match=COMBINER):
        Mean([]).check(["a 1", "a 2", "a 9"])
    with pytest.raises(CheckError, match=r"\(map 'mapper'\) .* split into tasks"):
        LinesInTask([]).check(LINES, limit=4)


@dataclass
class Row:
    total: float


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (10**15, 10**15 + 1, False),
        (1, 1.0, True),
        (1.0, 1.000001, False),
        (float("nan"), float("nan"), True),
        (float("inf"), 1e308, False),
        (Decimal("0.3"), 0.1 + 0.2, True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}, False),
        ([1, 2], [2, 1], False),
        ((1,), [1], False),
        ("1", b"1", False),
        (Row(0.3), Row(0.1 + 0.2), True),
        (Box(1), Box(2), False),
        (np.eye(2), np.eye(2)[::-1], False),
        (np.timedelta64(1, "s"), np.timedelta64(1, "s"), True),
        (np.timedelta64(1, "s"), np.timedelta64(1, "D"), False),
        (pd.Index([0.3]), pd.Index([0.1 + 0.2]), True),
        (pd.Categorical(["a"]), pd.Categorical(["b"]), False),
        (complex("nanj"), complex("nanj"), True),
        (1 + 2j, 1 + 3j, False),
        (CYCLE, CYCLE, True),
    ],
)
def test_what_counts_as_the_same_answer(one, other, expected):
    assert same([shape_of(one)], [shape_of(other)]) is expected
