"""A combining table that saves too little is bypassed, and tried again later."""

import sys
from collections import defaultdict

import pytest

from daskmr import Job, agg
from daskmr.core.context import current
from daskmr.memory.budget import TaskMemory
from daskmr.runtime import combine_policy, combine_tables
from daskmr.runtime.combine_policy import CombinePolicy

TRIAL = 50
#: Distinct keys, with one that recurs all through them, and then a long stretch of three keys.
KEYS = [f"k{n}" if n % 100 else "a" for n in range(400)] + ["a", "b", "c"] * 1200


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(combine_policy, "_TRIAL_PAIRS", TRIAL)
    monkeypatch.setattr(combine_tables, "_LONGEST_STRIDE", 10)
    monkeypatch.setattr(combine_tables.CombineTable, "stride", 10)


def new_policy(may_bypass=True):
    return CombinePolicy(TaskMemory(current(), 2**20, None, None), may_bypass)


def after_a_trial(policy, keys):
    policy.must_flush(TRIAL, keys, is_full=False)
    policy.flushed(keys)
    bypassing, policy.to_bypass = policy.to_bypass, 0
    return bypassing


def test_a_table_is_flushed_when_it_is_full_or_has_failed_its_trial():
    assert not new_policy().must_flush(TRIAL - 1, TRIAL - 1, is_full=False)
    assert new_policy().must_flush(TRIAL, TRIAL, is_full=False)
    assert not new_policy().must_flush(TRIAL, TRIAL // 2, is_full=False)
    assert new_policy().must_flush(1, 1, is_full=True)


def test_a_larger_table_of_columns_must_find_more_of_its_keys():
    def must_flush(keys, fresh):
        policy = CombinePolicy(TaskMemory(current(), 2**20, None, None), True, in_columns=True)
        policy.must_flush(keys, keys, is_full=False, fresh=0)
        return policy.must_flush(1000, keys, is_full=False, fresh=fresh)

    assert not must_flush(30_000, 1000) and must_flush(50_000, 1000)
    assert not must_flush(50_000, 500) and must_flush(200_000, 500)


def test_the_back_off_grows_until_a_table_is_of_use():
    policy = new_policy()
    bypassing = [after_a_trial(policy, keys) // TRIAL for keys in (TRIAL, TRIAL, 1, TRIAL)]
    assert bypassing == [10, 100, 0, 10]


def test_the_back_off_of_a_table_that_fills_during_its_trial_does_not_grow():
    policy = new_policy()
    for _ in range(3):
        assert policy.must_flush(5, 5, is_full=True)
        policy.flushed(5)
        assert policy.to_bypass == 50


def test_the_back_off_stays_a_number_that_islice_takes():
    policy = new_policy()
    assert max(after_a_trial(policy, TRIAL) for _ in range(30)) < sys.maxsize


def test_a_table_that_may_not_be_bypassed_never_is():
    policy = new_policy(may_bypass=False)
    assert not policy.must_flush(TRIAL, TRIAL, is_full=False)
    assert after_a_trial(policy, TRIAL) == 0


def split(path, line):
    key, row = line.split(",")
    yield key, int(row)


def joined(key, values):
    yield key, " ".join(map(str, values))


@pytest.fixture
def run(tmp_path):
    """Run a job on the keys, each with its row number, and return its answer and first task."""
    path = tmp_path / "keys.txt"
    path.write_text("".join(f"{key},{row}\n" for row, key in enumerate(KEYS)))

    def run(job, **options):
        result = job.run(path, workers=1, **options)
        [task] = result.figures.stages[0].tasks
        assert task.records_mapped == len(KEYS)
        return result.to_dict(), task

    return run


def rows_by_key(summary):
    rows = defaultdict(list)
    for row, key in enumerate(KEYS):
        rows[key].append(row)
    return {key: summary(own) for key, own in rows.items()}


IN_ORDER = Job().map(split).combine(joined).reduce(joined), lambda rows: " ".join(map(str, rows))


@pytest.mark.parametrize(
    ("job", "summary"),
    [
        IN_ORDER,
        (Job().map(split).fold(agg.sum), sum),
        (Job().map(split).fold(agg.count), len),
        (Job().map(split).fold(agg.max), max),
    ],
    ids=["combiner", "sum", "count", "max"],
)
def test_rows_bypass_the_table_and_then_use_it_again(run, job, summary):
    answer, task = run(job, compile=False)
    assert answer == rows_by_key(summary)
    assert 10 * TRIAL <= task.tallies["pairs past the combiner"] < 12 * TRIAL
    assert task.records_out < 14 * TRIAL


@pytest.mark.parametrize(
    ("job", "summary"), [IN_ORDER, (Job().map(split).fold(agg.sum), sum)], ids=["combiner", "sum"]
)
def test_columns_bypass_the_table_and_then_use_it_again(run, monkeypatch, job, summary):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 200)
    monkeypatch.setattr("daskmr.runtime.compiled.arguments.JOINED_BYTES", 200)
    monkeypatch.setattr(combine_policy, "_CHEAP_KEYS", TRIAL)
    monkeypatch.setattr(combine_policy, "_LARGEST_TABLE_BYTES", 15_000)
    answer, task = run(job)
    assert answer == rows_by_key(summary)
    assert task.tallies["batches compiled"]
    assert 10 * TRIAL <= task.tallies["pairs past the combiner"] < 30 * TRIAL
    assert task.records_out < len(KEYS) // 2
