"""The benchmark runs, and does not take a wrong answer or a failure for a result."""

import json

import pytest

from benchmarks import jobs, report, runs
from benchmarks.__main__ import main
from benchmarks.answers import agree, digest
from benchmarks.everyday import SETS


def benchmark(tmp_path, *arguments):
    saved = tmp_path / "rows.json"
    status = main([*arguments, "--scale", "0.0005", "--data", str(tmp_path), "--json", str(saved)])
    return status, json.loads(saved.read_text())["rows"]


def test_the_loop_and_daskmr_agree(tmp_path, capsys):
    status, rows = benchmark(tmp_path, "gap", "sort", "--only", "loop,daskmr")
    assert status == 0
    assert [row["checked"] for row in rows] == [False, True, False, True]
    assert "| sort: loop / daskmr |" in capsys.readouterr().out


def test_they_agree_on_a_partitioned_table(tmp_path):
    status, rows = benchmark(tmp_path, "by-country")
    assert (status, [row["checked"] for row in rows]) == (0, [False, True])


def test_everyday_jobs_of_both_kinds_agree_in_the_loop_the_pool_and_daskmr(tmp_path):
    status, rows = benchmark(tmp_path, "city_spending", "degrees", "--only", "loop,pool,daskmr")
    assert status == 0
    assert [row["checked"] for row in rows] == [False, True, True] * 2


def test_an_everyday_suite_meets_its_targets_only_with_all_its_jobs():
    rows = [
        row
        for case in SETS["everyday"]
        for row in (
            runs.Row(case, "spark", 30, warm=1 if case == "visits" else 10),
            runs.Row(case, "daskmr", 1),
        )
    ]
    [line] = report.everyday_lines(rows)
    assert line.endswith("| 8.91x | at least 4.5: met | 1.00x (visits) | at least 2: MISSED |")
    rows[-1].problem = "WRONG ANSWER"
    [line] = report.everyday_lines(rows)
    assert "19 of 20" in line
    assert ": met" not in line


def test_a_wrong_answer_is_noticed(tmp_path, monkeypatch, capsys):
    time_command = runs.time_command

    def lose_a_rating_after_each_run(*arguments):
        timing = time_command(*arguments)
        [ratings] = tmp_path.glob("*ratings.tsv")
        ratings.write_bytes(ratings.read_bytes().partition(b"\n")[2])
        return timing

    monkeypatch.setattr(runs, "time_command", lose_a_rating_after_each_run)
    status, rows = benchmark(tmp_path, "ratings", "--only", "loop,daskmr")
    assert status == 1
    assert [row["problem"] for row in rows] == [None, "WRONG ANSWER"]
    assert "Target" not in capsys.readouterr().out


def test_a_run_past_the_limit_fails_and_the_next_still_runs(tmp_path, monkeypatch):
    def with_time_to_spare_for_tiny(case, name, path, limit, run_once=runs.run_once):
        return run_once(case, name, path, 60 if case.name == "tiny" else limit)

    monkeypatch.setattr(runs, "run_once", with_time_to_spare_for_tiny)
    status, rows = benchmark(tmp_path, "slow", "tiny", "--only", "loop", "--limit", "0.3")
    assert status == 1
    assert [row["problem"] for row in rows] == ["failed: not done after 0.3 s", None]
    assert rows[0]["seconds"] < 4
    assert rows[0]["megabytes"] > 1


@pytest.mark.parametrize(
    ("job", "one", "other", "same"),
    [
        ("words", "a\t1\nb\t2\n", '"b"\t2\n"a"\t1\n', True),
        ("words", "a\t1\nb\t2\n", "a\t2\nb\t1\n", False),
        ("sort", "a\tx\nb\ty\n", "b\ty\na\tx\n", False),
        ("largest", "('a', 'b')\t1\n", "a\tb\t1\n", True),
        ("mean", "a\t0.3\n", "a\t0.30000000000000004\n", True),
        ("mean", "a\t0.3\n", "a\t0.30001\n", False),
        ("mean", "a\t0.3\n", "a\t0.3\nb\t1\n", False),
        ("everyday.latency", 'é\t{"a": 1, "b": [0.3]}\n', '"\\u00e9"\t{"b":[0.3],"a":1}\n', True),
        ("everyday.latency", "a\t[0.3, 1]\n", "a\t[0.30000000000000004, 1]\n", True),
        ("everyday.latency", "a\t[0.3, 0.4]\n", "a\t[0.4, 0.3]\n", False),
        ("everyday.latency", 'a\t["b, c"]\n', 'a\t["b", "c"]\n', False),
        ("everyday.latency", "a\t1\nb\t2\n", "b\t2\na\t1\n", True),
        ("everyday.bigrams", "a\t1\nb\t2\n", "b\t2\na\t1\n", False),
    ],
)
def test_answers_may_differ_only_in_spelling(tmp_path, job, one, other, same):
    def digest_of(text):
        (tmp_path / "answer").write_text(text)
        return digest(jobs.load(job), tmp_path / "answer")

    assert agree(digest_of(one), digest_of(other)) is same
