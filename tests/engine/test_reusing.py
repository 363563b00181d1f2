"""A Result that jobs read again and again is shuffled once, and made columns once."""

import gc
import shutil

import dask
import pytest

from daskmr import Job, JobError, from_pairs
from daskmr.engine import join_order, planning
from tests.columnar.both_paths import tallies

PAIRS = [(n % 700, [n, n + 1][: n % 3]) for n in range(2000)]
REUSED = "results joined where they were"


def joined(left, right):
    return sorted((key, (a, b)) for key, a in left for other, b in right if key == other)


def test_the_fixed_side_of_a_join_is_shuffled_once(monkeypatch, tmp_path):
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", 0)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        fixed = Job().run(from_pairs(PAIRS), workers=1)
        answers = []
        for turn, partitions in enumerate([2, 2, 3, 40]):
            other = [(n, turn) for n in range(0, 900, 7)]
            result = Job().join(from_pairs(other)).run(fixed, workers=1, partitions=partitions)
            assert sorted(result) == joined(PAIRS, other)
            # Forty tasks need more buckets than were made.
            assert tallies(result)[REUSED] == (turn in (1, 2))
            assert "read" in str(result.report)
            answers.append([(key, left) for key, (left, _) in result])
    assert all(answer == answers[0] for answer in answers)
    del fixed, result
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_buckets_outlast_a_job_that_fails(monkeypatch):
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", 0)
    fixed = Job().run(from_pairs((n, "x" * 100 + str(n)) for n in range(2000)), workers=1)
    with pytest.raises(JobError):
        Job().join(fixed).map(lambda key, _: [(key, 1 / 0)]).run({1: 2}, workers=1)
    result = Job().join(fixed).run({1999: 2}, workers=1)
    assert list(result) == [(1999, (2, "x" * 100 + "1999"))] and tallies(result)[REUSED]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_large_result_becomes_columns_when_it_is_read_again(monkeypatch, workers):
    pairs = PAIRS * 20
    fixed = Job().run(from_pairs(pairs), workers=workers)
    monkeypatch.setattr(planning, "COMPILE_BYTES", 2**20)
    table = Job().run({5: "five"}, workers=workers)
    for turn in range(3):
        result = Job().join(table).run(fixed, workers=workers)
        assert list(result) == [(key, (value, "five")) for key, value in pairs if key == 5]
        assert bool(tallies(result)["batches joined in columns"]) == (turn > 0)


@pytest.mark.parametrize("how", ["semi", "anti"])
@pytest.mark.parametrize("value", [None, range(3), "x" * 20_000], ids=["none", "odd", "large"])
def test_a_result_is_the_table_of_a_filtering_join(monkeypatch, tmp_path, how, value):
    def numbers(path, line):
        yield int(line) % 10, line

    table = Job().run(from_pairs([(5, value), (7, value), (5, value)]), workers=1)
    (path := tmp_path / "numbers.txt").write_text("".join(f"{n}\n" for n in range(500)))
    wanted = [(n % 10, str(n)) for n in range(500) if (n % 10 in (5, 7)) == (how == "semi")]
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    for compiles in True, False:
        result = Job().map(numbers).join(table, how=how).run(path, workers=1, compile=compiles)
        assert list(result) == wanted and tallies(result)[REUSED] == 1
        assert bool(tallies(result)["batches joined in columns"]) == compiles


def test_workers_elsewhere_are_not_given_the_files_of_a_result(monkeypatch):
    job = Job().join(Job().run(from_pairs(PAIRS), workers=1, progress=False))
    pairs = sorted(job.run({1: "a"}, workers=1, progress=False))
    monkeypatch.delattr("daskmr.engine.reusing.as_table")
    monkeypatch.delattr("daskmr.engine.reusing.kept_with")
    assert sorted(job.to_bag({1: "a"}).compute(scheduler="sync")) == pairs


def test_a_result_outlives_the_scratch_folders_of_the_jobs_that_read_it(monkeypatch, tmp_path):
    fixed = Job().run(from_pairs((n, "x" * 100 + str(n)) for n in range(2000)), workers=1)
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", 0)
    monkeypatch.setattr(planning, "COMPILE_BYTES", 2**16)
    for _ in range(3):
        result = Job().join(fixed).run({7: 2}, workers=1, scratch=tmp_path / "scratch")
        assert list(result) == [(7, (2, "x" * 100 + "7"))]
        shutil.rmtree(tmp_path / "scratch")
