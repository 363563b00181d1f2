import inspect

import pytest

from daskmr import JobError, MapReduceTask, PlanError, count, read_text

NUMBERS = [4, 7, 4]

TRACE = """\
one: (0, 4) -> (4, 1)
one: (1, 7) -> (7, 1)
one: (2, 4) -> (4, 1)
total: (4, [1, 1]) -> (4, 2)
total: (7, [1]) -> (7, 1)
gather: (4, 2) -> ('all', (4, 2))
gather: (7, 1) -> ('all', (7, 1))
best: ('all', [(4, 2), (7, 1)]) -> ('max', (4, 2))
"""


def one(key, value):
    yield value, 1


def total(key, values):
    yield key, sum(values)


def most_repeated(**settings):
    t = MapReduceTask(**settings)
    t.map(one)
    t.reduce()(total)

    @t.map()
    def gather(key, value):
        yield "all", (key, value)

    @t.reduce
    def best(key, values):
        assert type(values) is list
        values.sort(key=lambda pair: pair[1])
        yield "max", values.pop()

    return t


def test_the_trace_shows_a_step_at_a_time_and_arguments_as_they_came(capsys):
    t = most_repeated()
    assert t(NUMBERS) == t.eval(iter(NUMBERS)) == [("max", (4, 2))]
    assert capsys.readouterr() == (TRACE * 2, "")


def test_a_lazy_task_runs_nothing_until_it_is_read(capsys):
    source = iter(NUMBERS)
    pairs = most_repeated(lazy=True)(source)
    assert inspect.isgenerator(pairs)
    assert capsys.readouterr().out == ""
    assert source.__length_hint__() == 3
    assert list(pairs) == [("max", (4, 2))]
    assert capsys.readouterr().out == TRACE


def test_a_quiet_task_gives_the_same_pairs_in_the_same_order(where, capsys):
    words = [f"w{number * 7919 % 101}" for number in range(1000)]
    t = MapReduceTask(verbose=False)
    t.map(one)
    t.combine(total)
    t.reduce(total)
    t.map(lambda word, times: [(times, word)])
    t.reduce(lambda times, words: [(times, words)])
    expected = {}
    for word in dict.fromkeys(words):
        expected.setdefault(words.count(word), []).append(word)
    assert t(words, partitions=3, **where) == list(expected.items())
    assert capsys.readouterr() == ("", "")
    assert list(t.to_job().run(words, **where)) == t(words, trace=True) == list(expected.items())


def test_a_task_takes_files_and_an_output(tmp_path):
    (tmp_path / "in.txt").write_text("b\na\nb\n")
    t = MapReduceTask(verbose=False, workers=1)
    t.map(one)
    t.reduce(total)
    assert len(t(read_text(tmp_path / "in.txt"), output=tmp_path / "out.tsv")) == 2
    assert (tmp_path / "out.tsv").read_text() == "b\t2\na\t1\n"


def test_one_step_can_be_quiet(capsys):
    t = MapReduceTask(workers=1)
    t.map(verbose=False)(one)
    t.reduce(total)
    assert t([5]) == [(5, 1)]
    assert capsys.readouterr().out == "total: (5, [1]) -> (5, 1)\n"


@pytest.mark.parametrize(("times", "seen"), [(0, []), (3, [3, 2, 1])])
def test_remaining_counts_down_on_every_call(where, times, seen, capsys):
    t = MapReduceTask(verbose=False, **where)
    with t.repeated(times) as r:
        r.map(lambda key, value: [(key, [*value, r.remaining])])
    assert t([[], []]) == t(iter([[], []])) == [(0, seen), (1, seen)]
    assert capsys.readouterr().err == ""


def test_stop_keeps_the_data_as_it_entered_the_step(where, capsys):
    t = MapReduceTask(verbose=False)
    with t.repeated() as r:

        @r.map
        def add_one(key, value):
            count("additions")
            yield key, value + 1

        @r.reduce
        def double(key, values):
            if values[0] > 10:
                r.stop()
            yield key, 2 * values[0]

        @r.map
        def never_after_a_stop(key, value):
            assert value <= 20
            yield key, value

    t.map(lambda key, value: [(key, -value)])
    result = t.run([0, 1], **where)
    assert list(result) == [(0, -7), (1, -11)]
    assert len(result) == 2
    assert result.counters == {"additions": 6}
    assert capsys.readouterr().err == ""


def test_discarded_steps_are_traced_and_can_stop_the_loop(capsys):
    t = MapReduceTask(verbose=False)
    with t.repeated() as r:
        r.map(lambda key, value: [(key, value * 2)])
        with r.discarded(verbose=True) as d:
            d.map(lambda key, value: [("sum", value)])

            @d.reduce
            def enough(key, values):
                if sum(values) > 10:
                    r.stop()
                yield key, sum(values)

    assert t([1, 2]) == [(0, 4), (1, 8)]
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    assert lines[2::3] == [
        "enough: ('sum', [2, 4]) -> ('sum', 6)",
        "enough: ('sum', [4, 8]) -> ('sum', 12)",
    ]


def test_an_inner_loop_can_stop_the_outer_one():
    t = MapReduceTask(verbose=False, workers=1)
    with t.repeated() as outer, outer.repeated(2) as inner:

        @inner.map
        def step(key, value):
            if len(value) == 5:
                outer.stop()
            yield key, [*value, inner.remaining]

    assert t([[]]) == [(0, [2, 1, 2, 1, 2])]


def test_limit_and_skip_errors_cover_the_whole_task():
    t = MapReduceTask(verbose=False, workers=1)
    with t.repeated(2) as r:
        r.map(lambda key, value: [(key, value - 1 + 0 // value)] * 2)
    assert t([0, 5, 9], limit=2, skip_errors=1) == [(1, 3)] * 4
    with pytest.raises(JobError, match="ZeroDivisionError"):
        t([0, 1], skip_errors=2)


def test_callbacks_that_share_variables_run_in_one_process(capsys):
    seen = []
    t = MapReduceTask(verbose=False)

    @t.map
    def note(key, value):
        seen.append(value)
        yield key, value

    t.map(lambda key, value: [(key, value / sum(seen))])
    assert t([1, 3], workers=2) == [(0, 0.25), (1, 0.75)]
    assert seen == [1, 3]
    message = "daskmr: running in one process, because note() changes 'seen'\n"
    assert capsys.readouterr() == ("", message)


def test_a_failure_names_the_step_as_it_was_written():
    t = MapReduceTask(verbose=False, workers=1)
    t.map(one)
    with t.repeated(1) as r:
        r.reduce(lambda key, values: [(key, 1 / key)])
    with pytest.raises(JobError, match=r"step 2 \(reduce 'lambda'\) failed: ZeroDivisionError"):
        t([0])


def test_mistakes_are_refused_before_anything_runs():
    t = MapReduceTask()
    with pytest.raises(PlanError, match=r"map takes a function of \(key, value\)"):
        t.map(lambda value: [])
    with pytest.raises(PlanError, match="no option 'worker'"):
        t([], worker=1)
    r = t.repeated()
    with pytest.raises(PlanError, match="would never end"):
        t([1])
    with pytest.raises(PlanError, match="several jobs"):
        t.to_job()
    r.combine(total)
    with pytest.raises(PlanError, match="must be followed by a reduce"):
        t([1])


@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 1}, {"trace": True}])
def test_a_step_that_changes_a_value_changes_its_own_copy(options):
    t = MapReduceTask(verbose=False)

    @t.map
    def twice(index, number):
        box = {"seen": [number]}
        yield "a", box
        yield "b", box

    @t.map
    def note(key, box):
        box["seen"].append(key)
        yield key, box["seen"]

    assert t([1], **options) == [("a", [1, "a"]), ("b", [1, "b"])]


def test_explain_says_that_a_task_stays_in_one_process(capsys):
    t, seen = MapReduceTask(verbose=False), []
    t.map(lambda key, value: seen.append(value))
    t.explain([1], workers=2)
    out, err = capsys.readouterr()
    assert "changes 'seen'" in err
    assert "this process" in out.splitlines()[0]


def test_a_task_shows_its_steps():
    t = MapReduceTask()
    t.map(one)
    t.repeated(2).reduce(total)
    assert repr(t) == "<MapReduceTask: map one -> reduce total>"
