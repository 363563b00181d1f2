import os
import traceback

import pytest

from daskmr import DaskmrError, Fold, Job, JobError, PlanError, agg, from_pairs


def words(index, line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


def test_a_full_trace_covers_every_kind_of_step_in_order(capsys):
    job = Job().map(words).map_partitions(list).combine(total).reduce(total)
    job = job.join({"a": 5}).map(lambda word, both: [(word, sum(both))]).fold(agg.max).sort()
    assert list(job.run(["a", "a"], trace=True)) == [("a", 7)]
    assert capsys.readouterr().out.splitlines() == [
        "words: (0, 'a') -> ('a', 1)",
        "words: (1, 'a') -> ('a', 1)",
        *["map_partitions list: ... -> ('a', 1)"] * 2,
        "total: ('a', [1, 1]) -> ('a', 2)",
        "total: ('a', [2]) -> ('a', 2)",
        "join inner: ... -> ('a', (2, 5))",
        "lambda: ('a', (2, 5)) -> ('a', 7)",
        "fold max: ... -> ('a', 7)",
        "sort by key: ... -> ('a', 7)",
    ]


def test_a_full_trace_says_that_it_stays_in_one_process(capsys):
    result = Job().map(lambda *_: [(os.getpid(), 0)]).run([0, 0], trace=True, workers=2)
    assert {pid for pid, _ in result} == {os.getpid()}
    assert "running in one process, because it traces every call" in capsys.readouterr().err


def test_explain_describes_the_run_that_a_trace_has(capsys):
    Job().map(words).reduce(total).explain(["a b"], trace=True, workers=2)
    plan = capsys.readouterr().out
    assert "this process" in plan
    assert "worker processes" not in plan


def test_chosen_keys_are_followed_in_step_order(where, capsys):
    def doubled(word, one):
        yield word, 2 * one

    def frequent(word, counts):
        if len(counts) > 1:
            yield word, sum(counts)

    lines = ["x rare", *["x y"] * 5000, "rare lone"]
    job = Job().map(words).map(doubled).reduce(frequent).map(lambda word, n: [(n, word)])
    result = job.run(lines, trace=["rare", "lone"], partitions=4, **where)
    traced = capsys.readouterr().out.splitlines()
    assert list(result) == list(job.run(lines, **where))
    assert traced[:6] == [
        "words: (0, 'x rare') -> ('rare', 1)",
        "words: (5001, 'rare lone') -> ('rare', 1)",
        "words: (5001, 'rare lone') -> ('lone', 1)",
        *["doubled: ('rare', 1) -> ('rare', 2)"] * 2,
        "doubled: ('lone', 1) -> ('lone', 2)",
    ]
    assert sorted(traced[6:8]) == [
        "frequent: ('lone', [2]) -> nothing",
        "frequent: ('rare', [2, 2]) -> ('rare', 4)",
    ]
    assert traced[8:] == ["lambda: ('rare', 4) -> (4, 'rare')"]


def test_a_hot_key_is_cut_short_and_hides_no_other(capsys):
    job = Job().map(lambda _, word: [([word], 1)]).reduce(total)
    job.run(["hot"] * 30_000 + ["cold"], trace=[["hot"], ["cold"]], workers=1, memory="100kB")
    traced = capsys.readouterr().out.splitlines()
    assert len(traced) == 24
    assert traced[20] == "lambda: (30000, 'cold') -> (['cold'], 1)"
    assert traced[21] == "lambda: and 29,980 more for ['hot'] in this task"
    assert any(line.startswith("total: (['hot'], 30,000 values, starting") for line in traced)


def test_a_bare_key_is_refused():
    with pytest.raises(PlanError, match=r"try trace=\['a'\]"):
        Job().run([], trace="a")


def failure_of(job, source, **options):
    with pytest.raises(JobError) as raised:
        job.run(source, **options)
    return raised.value


def failing_frame(error):
    with pytest.raises(ZeroDivisionError) as raised:
        error.replay()
    return list(traceback.walk_tb(raised.tb))[-1][0]


def test_replay_calls_the_function_here_on_the_failing_record(where):
    def invert(index, number):
        process = os.getpid()
        yield process, 1 / number

    frame = failing_frame(failure_of(Job().map(invert), [1, 2, 0], **where))
    assert frame.f_locals == {"index": 2, "number": 0, "process": os.getpid()}


def test_each_replay_starts_from_the_same_group():
    def drain(key, values):
        if os.getpid() == driver:
            values.pop()
        yield key, len(values) / 0

    driver = os.getpid()
    job = Job().reduce(drain, sort_values=True)
    error = failure_of(job, from_pairs([("a", 3), ("a", 1), ("a", 2)]), workers=2)
    assert [failing_frame(error).f_locals["values"] for _ in range(2)] == [[1, 2]] * 2


def add(total, value):
    return total + 1 // value


def finish(total):
    return 1 / total


@pytest.mark.parametrize(
    ("job", "value", "function"),
    [
        (Job().fold(Fold(int, add, int.__add__)), 0, "add"),
        (Job().fold(Fold(int, add, int.__add__, finish)), 2, "finish"),
        (Job().combine(lambda key, values: finish(*values)).reduce(total), 0, "finish"),
        (Job().sort(by=add), 0, "add"),
    ],
)
def test_replay_finds_the_part_that_failed(job, value, function):
    error = failure_of(job, {1: value}, workers=1)
    assert failing_frame(error).f_code.co_name == function


def test_replay_returns_the_pairs_if_the_failure_was_the_workers_own():
    driver = os.getpid()
    job = Job().map(lambda key, value: [(key, 1 // (os.getpid() == driver))])
    assert failure_of(job, [0], workers=2).replay() == [(0, 1)]


def test_replay_says_when_it_has_nothing_to_call():
    error = failure_of(Job().map_partitions(lambda pairs: 1 / 0), [0], workers=1)
    with pytest.raises(DaskmrError, match=r"not in one call.*workers=1"):
        error.replay()
    job = Job().reduce(lambda key, values: 1 / 0)
    error = failure_of(job, from_pairs((0, n) for n in range(30_000)), workers=1, memory="100kB")
    with pytest.raises(DaskmrError, match="too large"):
        error.replay()
