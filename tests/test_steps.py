"""The steps that are made of others, and putting jobs together."""

import random

import pytest

from daskmr import CheckError, Job, JobError, PlanError, agg, from_pairs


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


def is_large(key, value):
    return 10 // value < 5


def test_filter_keeps_pairs_in_their_order(where):
    job = Job().filter(is_large)
    assert list(job.run([5, 1, 3, 2], **where)) == [(0, 5), (2, 3)]


def test_a_filter_that_fails_names_itself_and_its_record():
    job = Job().filter(is_large)
    with pytest.raises(JobError, match=r"(?s)step 1 \(filter 'is_large'\).*record 1") as caught:
        job.run([5, 0], workers=1)
    with pytest.raises(ZeroDivisionError):
        caught.value.replay()
    result = job.run([5, 0], workers=1, skip_errors=1, progress=False)
    assert list(result) == [(0, 5)] and len(result.rejected) == 1


def test_filter_refuses_a_mapper_which_would_pass_every_pair():
    with pytest.raises(PlanError, match="words yields, so use map"):
        Job().filter(words)

    class Words:
        def __call__(self, key, value):
            yield key, value

    with pytest.raises(PlanError, match="Words yields"):
        Job().filter(Words())


def test_the_state_of_a_filter_is_watched_and_checked():
    seen = set()
    job = Job().filter(lambda key, value: value not in seen and not seen.add(value))
    assert list(job.run([1, 2] * 50, workers=2, partitions=2)) == [(0, 1), (1, 2)]
    with pytest.raises(CheckError, match=r"filter.*nondeterministic"):
        Job().filter(lambda key, value: random.random() < 0.5).check(range(200))


def test_distinct_compares_values_as_keys_and_keeps_the_first(where):
    values = [{"a": 1, "b": [2]}, {"b": [2.0], "a": True}, {"a": 1}, float("nan"), float("nan")]
    pairs = [(key, value) for key in ("x", "y") for value in values]
    result = Job().distinct().run(from_pairs(pairs), partitions=3, **where)
    assert sorted(map(repr, result)) == sorted(repr(pairs[n]) for n in (0, 2, 3, 5, 7, 8))


def test_distinct_names_itself_if_a_value_cannot_be_compared():
    with pytest.raises(JobError, match=r"(?s)step 1 \(distinct.*equal only to itself"):
        Job().distinct().run([object()], workers=1)


@pytest.mark.parametrize(("how", "kept"), [("semi", [0, 2]), ("anti", [1, 3])])
def test_semi_and_anti_joins_give_the_left_pairs_unchanged(how, kept, where):
    left = [(1.0, ["a"]), (2, None), (1, "c"), (None, "d")]
    job = Job().join(from_pairs([(1, "x"), (True, None), (3, "z")]), how=how)
    assert repr(list(job.run(from_pairs(left), **where))) == repr([left[n] for n in kept])


def test_an_anti_join_refuses_a_list_whose_indexes_would_pass_for_its_keys():
    with pytest.raises(PlanError, match=r"indexes of a list of 2.*dict\.fromkeys"):
        Job().join([5, 7], how="anti")


def test_an_anti_join_says_when_the_keys_could_never_match(capsys):
    assert len(Job().join({"1": 0}, how="anti").run({1: 0}, workers=1)) == 1
    assert "keys of type int, but the other source's are str" in capsys.readouterr().err


def test_a_join_by_paths_is_refused_after_a_filter_too(tmp_path):
    (tmp_path / "ids.txt").write_text("a\n")
    job = Job().filter(lambda path, line: line).distinct().sort().top(9).join({"a": 0}, how="anti")
    with pytest.raises(JobError, match="are the paths of the files"):
        job.run(tmp_path / "ids.txt", workers=1)


def test_the_steps_can_be_explained_checked_and_traced(capsys):
    job = Job().filter(is_large).distinct().join({"b": 0}, how="anti")
    pairs = from_pairs([("a", 5), ("a", 5), ("a", 1), ("b", 5)])
    assert [line.split(" passed")[0] for line in job.check(pairs).splitlines()] == [
        "step 1 (filter is_large)",
        "step 2 (distinct)",
        "step 3 (join anti)",
    ]
    job.explain(pairs)
    assert "filter is_large" in capsys.readouterr().out
    assert list(job.run(pairs, trace=True)) == [("a", 5)]
    assert capsys.readouterr().out.splitlines()[-1] == "join anti: ... -> ('a', 5)"
