import io

import numpy as np
import pytest

from daskmr import DaskmrError, Job, JobError, PlanError, emit, from_pairs, process, read_text


def words(line):
    for word in line.split():
        emit(word, 1)


def total(key, values):
    return sum(values)


def test_seed_and_dump_use_the_callers_lists(where, capsys):
    comments = [("owl", 20), ("fox", 2), ("owl", 19)]
    dumped = []
    with process(**where) as p:
        p.seed(lambda: comments.pop() if comments else None)
        p.map(lambda comment: emit(comment[0], score=comment[1], count=1))
        p.reduce(lambda author, parts: parts)
        p.translate(lambda author, parts: [part["score"] * part["count"] for part in parts])
        p.dump(lambda author, scores: dumped.append((author, scores)))
        assert len(comments) == 3
    assert dumped == list(p.result) == [("owl", [19, 20]), ("fox", [2])]
    assert comments == []
    assert capsys.readouterr().err == ""


def test_maps_and_reduces_repeat(where):
    with process(**where) as p:
        p.seed(["c a c", "b a c", "d"])
        assert p.map(words) is words
        p.combine(total)
        p.reduce(total)
        p.map(lambda pair: emit(pair[1], pair[0]))
        p.reduce(lambda times, found: "".join(found))
        p.map(lambda times, found: emit(found, times))
    assert list(p.result) == [("c", 3), ("a", 2), ("bd", 1)]


def seen_by_a_mapper(seed):
    with process(workers=1) as p:
        p.map(lambda record: emit(None, record))
        p.seed(seed)
    return [record for _, record in p.result]


def test_a_record_is_a_pair_only_if_the_seed_holds_pairs(tmp_path):
    (tmp_path / "in.txt").write_text("a\n")

    def generating():
        yield "a"

    for seed in ["a"], tmp_path / "in.txt", read_text(tmp_path / "in.txt"), generating:
        assert seen_by_a_mapper(seed) == ["a"]
    for seed in {"k": "a"}, from_pairs([("k", "a")]), Job().run({"k": "a"}, workers=1):
        assert seen_by_a_mapper(seed) == [("k", "a")]


def test_only_none_ends_a_seed():
    records = [None, np.zeros(2), "", 0]
    assert repr(seen_by_a_mapper(records.pop)) == "[0, '', array([0., 0.])]"
    assert seen_by_a_mapper(io.StringIO("a\n\nb").readline) == ["a\n", "\n", "b"]


def test_nothing_runs_if_the_block_fails():
    records = [None, 1]
    with pytest.raises(KeyError), process() as p:
        p.seed(records.pop)
        raise KeyError
    assert records == [None, 1]
    with pytest.raises(DaskmrError, match="no result yet"):
        p.result  # noqa: B018


def test_callbacks_that_share_variables_run_in_one_process(capsys):
    lines = 0
    with process(workers=2) as p:
        p.seed(["a", "a", "b", "a"])

        @p.map
        def counted(line):
            nonlocal lines
            lines += 1
            emit(line, 1)

        p.translate(lambda word, one: one / lines)
        p.reduce(total)
    assert p.result.to_dict() == {"a": 0.75, "b": 0.25}
    assert "because counted() changes 'lines'" in capsys.readouterr().err


def test_a_skipped_record_takes_its_emitted_pairs_with_it():
    with process(workers=1, skip_errors=1) as p:
        p.seed([0, 2])
        p.map(lambda number: [emit(number, 1), emit(4 // number, 1)])
    assert list(p.result) == [(2, 1), (2, 1)]


def test_what_a_handler_emits_is_not_taken_for_an_int(tmp_path, capsys):
    def parse(line):
        try:
            emit("n", int(line))
        except ValueError:
            emit("n", 0.1)
            return

    (tmp_path / "in.txt").write_text("1\n")
    p = process(workers=1)
    p.map(parse)
    p.reduce(total)
    p.explain(tmp_path / "in.txt")
    explanation = capsys.readouterr().out
    assert "compiled to columnar code" in explanation
    assert "so it combines too" not in explanation


def test_the_trace_names_the_users_functions(capsys):
    with process(trace=True) as p:
        p.seed(["a"])
        p.map(words)
        p.reduce(total)
    assert capsys.readouterr().out == "words: (0, 'a') -> ('a', 1)\ntotal: ('a', [1]) -> ('a', 1)\n"


@pytest.mark.parametrize(
    ("method", "fn", "message"),
    [
        ("map", lambda line: (line, 1), r"returned \('a', 1\) and emitted nothing"),
        ("map", lambda line: (emit(c, 1) for c in line), "emitted nothing"),
        ("map", lambda line: emit(line), "either a value or fields"),
        ("map", lambda line: emit(line, 1, n=1), "either a value or fields"),
        ("translate", lambda key, line: emit(line, 1), r"\(translate 'lambda'\).*only while a map"),
    ],
)
def test_a_callback_of_the_wrong_kind_is_explained(method, fn, message):
    with pytest.raises(JobError, match=message), process(workers=1) as p:
        p.seed(["a"])
        getattr(p, method)(fn)


def test_mistakes_are_refused_before_anything_runs(tmp_path):
    def yielding(key, values):
        yield key, values

    p = process()
    for method in p.map, p.reduce, p.dump:
        with pytest.raises(PlanError, match="'yielding' yields, but in a pipeline it must"):
            method(yielding)
    with pytest.raises(PlanError, match=r"map takes a function of \(record\)"):
        p.map(lambda: None)
    with pytest.raises(PlanError, match="no input"):
        p.run()
    p.seed([])
    with pytest.raises(PlanError, match="one seed"):
        p.seed([])
    p.dump(print)
    with pytest.raises(PlanError, match="either to dump or to output="):
        p.run(output=tmp_path / "out.tsv")


@pytest.mark.parametrize("options", [{"workers": 2}, {"trace": True}])
def test_a_mapper_sees_what_the_seed_has_just_changed(options, capsys):
    shelf = None

    def books():
        nonlocal shelf
        for shelf in "xyz":  # noqa: B007
            yield from (1, 2)

    with process(limit=4, **options) as p:
        p.seed(books)
        p.map(lambda pages: emit(shelf, pages))
        p.reduce(total)
    assert list(p.result) == [("x", 3), ("y", 3)]
    said = "daskmr: running in one process, because books() changes 'shelf'\n"
    assert capsys.readouterr().err == said * ("workers" in options)


def test_a_seed_may_count_and_fill_one_record_again(capsys):
    row, rows = {}, 0

    def next_row():
        nonlocal rows
        row["n"] = rows = rows + 1
        return row if rows < 4 else None

    with process(workers=2) as p:
        p.seed(next_row)
        p.map(lambda record: [emit(n, 1) if n != 2 else None for n in record.values()])
    assert list(p.result) == [(1, 1), (3, 1)]
    assert capsys.readouterr().err == ""


def test_a_seed_that_would_never_return_none(monkeypatch):
    assert list(process(workers=1).run(["a", "b"].pop)) == [(0, "b"), (1, "a")]
    monkeypatch.setattr("daskmr.pipeline.seeds._ENDLESS", 10)
    file = io.StringIO("a\n")
    with pytest.raises(DaskmrError, match=r"returned '' 10 times in a row.*readline\(\) or None"):
        process(workers=1).run(lambda: file.readline())


def test_a_combiner_that_adds_to_its_first_value_changes_no_other_keys():
    def for_each_word(line):
        tally = {"lines": 1}
        for word in line.split():
            emit(word, tally)

    def add(word, tallies):
        for tally in tallies[1:]:
            tallies[0]["lines"] += tally["lines"]
        return tallies[0]

    p = process(workers=1)
    p.map(for_each_word)
    p.combine(add)
    p.reduce(add)
    assert p.run(["a b", "a", "a"]).to_dict() == {"a": {"lines": 3}, "b": {"lines": 1}}


def test_a_seed_may_fill_one_record_again_and_again():
    def refilled():
        record = {"tags": []}
        for tag in "abc":
            record["tags"][:] = tag
            yield record

    with process(workers=1) as p:
        p.seed(refilled)
        p.map(lambda record: emit(record["tags"][0], 1))
    assert list(p.result) == [("a", 1), ("b", 1), ("c", 1)]
