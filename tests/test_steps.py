"""The steps that are made of others, and putting jobs together."""

import pytest

from daskmr import Job, JobError, PlanError, agg, from_pairs


def words(index, line):
    for word in line.split():
        yield word, 1


def test_then_runs_one_jobs_steps_after_anothers():
    counting, ranking = Job("counts").map(words).fold(agg.sum), Job("best").top(1)
    job = counting.then(ranking)
    assert job == counting.top(1)
    assert list(job.run(["a b a"], workers=1)) == [("a", 2)]
    assert counting.then(Job()) == counting


def test_a_job_can_follow_itself_with_each_join_keeping_its_source():
    first, second = Job().join({"a": 1}), Job().join({"a": 2})
    result = first.then(second).then(first).run({"a": 0}, workers=1)
    assert list(result) == [("a", (((0, 1), 2), 1))]


def test_an_error_after_then_has_the_steps_new_number():
    job = Job().map(words).then(Job().map(lambda word, n: [(word, n / 0)]))
    with pytest.raises(JobError) as caught:
        job.run(["a"], workers=1)
    assert caught.value.step == 2


def test_then_refuses_a_function_and_a_combiner_left_without_its_reducer():
    with pytest.raises(PlanError, match=r"then takes a Job.*use map or reduce"):
        Job().then(words)
    with pytest.raises(PlanError, match="must be followed by a reduce"):
        Job().combine(words).then(Job().sort())


def test_head_lists_the_first_pairs(where):
    pairs = [(n, str(n)) for n in range(30)]
    result = Job().run(from_pairs(pairs), partitions=2, **where)
    assert [result.head(), result.head(0), result.head(99)] == [pairs[:10], [], pairs]
    with pytest.raises(ValueError, match="0 or more"):
        result.head(-1)


def test_types_can_be_given_when_the_program_runs():
    assert list(Job[str, int]("typed").run({"a": 1}, workers=1)) == [("a", 1)]
