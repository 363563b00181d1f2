import json
import random
import time
import zlib

import pytest

import daskmr
from daskmr.core.metrics import Rejected
from daskmr.monitor import history, prometheus
from daskmr.monitor.publishing import brief_of
from tests.monitor.stand_ins import metrics_of


@pytest.fixture
def jobs():
    return history.History()


def tell(jobs, job, age=0):
    jobs.take("a client", zlib.compress(json.dumps(brief_of(job)).encode()), time.time() - age)
    return jobs.get(job.id)


def values(jobs, metric):
    samples = (sample for family in jobs.totals.collect() for sample in family.samples)
    return {tuple(s.labels.values()): s.value for s in samples if s.name == metric}


def test_the_last_thousand_jobs_are_kept(jobs):
    running = tell(jobs, metrics_of("long", is_over=False))
    told = [tell(jobs, metrics_of(f"job{number}.")) for number in range(1002)]
    assert list(jobs.ended.values()) == told[2:] and jobs.get(running.id) is running
    assert [entry for entry in jobs.ended.values() if entry.matches("JOB2.")] == [told[2]]


def test_large_jobs_are_cut_and_fewer_are_kept(jobs, monkeypatch):
    text = random.Random(0).randbytes(20_000).hex("\n", 1000)
    job = metrics_of(text, failure=text, traceback=text, log=[(0, "INFO", text)] * 200)
    task = job.stages[0].tasks[0]
    task.counters.update({f"{number}{text[:1000]}": number for number in range(300)})
    task.counters.update({"huge": 10**5000, "\udcff": float("nan")})
    task.rejected = [Rejected("a place", text, text)] * 100
    assert len(json.dumps(brief_of(job))) < 250_000
    monkeypatch.setattr(history, "MOST_BYTES", 2.5 * len((one := tell(jobs, job)).data + one.text))
    for job.id in "bcd":
        tell(jobs, job)
    assert list(jobs.ended) == ["c", "d"]


def test_a_silent_driver_is_lost_until_it_is_heard_again(jobs):
    tell(jobs, job := metrics_of("asleep", is_over=False), age=history.SILENT_SECONDS + 1)
    assert jobs.now_live() == [] and jobs.get(job.id).figures()["state"] == "lost"
    assert [tell(jobs, job)] == jobs.now_live() and not jobs.ended
    assert values(jobs, "daskmr_records_in_total") == {("asleep", "1"): 7}


def test_totals_never_go_back_and_leave_out_resumed_work(jobs):
    job = metrics_of("again", is_over=False)
    for job.stages[0].tasks[0].records_in, total in (7, 7), (2, 7), (9, 9):
        tell(jobs, job)
        assert values(jobs, "daskmr_records_in_total") == {("again", "1"): total}
    (resumed := metrics_of("again")).stages[0].tasks[0].resumed = True
    tell(jobs, resumed)
    assert values(jobs, "daskmr_records_in_total") == {("again", "1"): 9}


def test_no_text_of_the_figures_has_the_secret_of_a_url(jobs):
    url = "https://me:hunter2@127.0.0.1/a?token=hunter3"
    signed = f"https://127.0.0.1/{'a' * 99}?signature={'hunter4' * 20}"

    def mapper(index, item):
        daskmr.count(url)
        yield url if int(item) % 9 else signed, 1

    job = daskmr.Job(url).map(mapper).reduce(lambda key, values: [(key, len(values))])
    result = job.run([signed, *range(12_000)], workers=1, partitions=4, skip_errors=1)
    assert "has 89% of the values" in result.report.advice[0]
    tell(jobs, result.figures)
    shown = result.report.to_dict(), brief_of(result.figures), values(jobs, "daskmr_counter")
    assert "hunter" not in str(shown) and all("me:***@" in str(each) for each in shown)


def test_endless_counters_leave_room_for_the_metrics_of_jobs(jobs, monkeypatch):
    monkeypatch.setattr(prometheus, "MOST_SERIES", 12)
    (job := metrics_of("counts")).stages[0].tasks[0].counters.update(range(100))
    tell(jobs, job), tell(jobs, metrics_of("next"))
    assert values(jobs, "daskmr_counter")["(other)", "(other)"] == 88
    assert ("next", "finished") in values(jobs, "daskmr_jobs_ended_total")


def test_endless_names_share_one_series(jobs, monkeypatch):
    monkeypatch.setattr(prometheus, "MOST_SERIES", 6)
    for number in range(5):
        tell(jobs, metrics_of(str(number)))
    ended = values(jobs, "daskmr_jobs_ended_total")
    assert ended == {("0", "finished"): 1, ("(other)", "finished"): 4}
