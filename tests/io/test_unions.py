"""``union`` gives the pairs of its inputs in their order, whatever kinds they are."""

import dask.bag
import pandas as pd
import pytest

from daskmr import Job, JobError, PlanError, agg, from_pairs, read_csv, read_jsonl, read_text, union


@pytest.fixture
def in_columns(monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)


def test_inputs_of_every_kind_follow_each_other(files, where):
    earlier = Job().run({"r": 1}, **where)
    table = read_csv(files.make("t.csv", "k\nc\n"), key="k")
    bag = from_pairs(dask.bag.from_sequence([("b", 1), ("b", 2)], npartitions=2))
    source = union(
        files.make("f", "x\ny\n"),
        ["i"],
        union(earlier, table),
        iter("g"),
        [],
        bag,
        pd.DataFrame({"n": [7]}),
    )
    expected = [("f", "x"), ("f", "y"), (0, "i"), ("r", 1), ("c", {"k": "c"}), (0, "g")]
    expected += [("b", 1), ("b", 2), (0, {"n": 7})]
    result = Job().run(source, partitions=3, **where)
    assert list(result) == expected and len(result.figures.stages[-1].tasks) <= 3


def test_the_pairs_do_not_depend_on_the_tasks_which_are_even(files):
    names = [files.make(name, f"{name}\n" * count) for name, count in zip("abc", (300, 0, 100))]
    source = union(*map(read_text, names))
    for count in 1, 2, 7, 500:
        assert files.records(source, count) == ["a"] * 300 + ["c"] * 100
    sizes = [sum(len(batch.records()) for batch in split.batches()) for split in source.splits(2)]
    assert sizes == [200, 200]


def test_a_union_works_with_limit_join_check_explain_and_to_bag(files, capsys):
    source = union(read_jsonl(files.make("f", '{"k": 1}'), key="k"), {2: "b", 3: "c"})
    pairs = [(1, {"k": 1}), (2, "b"), (3, "c")]
    assert list(Job().run(source, limit=2, workers=1)) == pairs[:2]
    assert list(Job().join(source).run({3: 0, 1: 0}, workers=1)) == [
        (3, (0, "c")),
        (1, (0, {"k": 1})),
    ]
    lazy = union(source, from_pairs(dask.bag.from_sequence([(4, "d")])))
    assert Job().to_bag(lazy).compute(scheduler="sync") == [*pairs, (4, "d")]
    assert Job().fold(agg.count).check(source)
    Job().explain(source)
    assert "reads JSON records by k of f, then a dict of 2" in capsys.readouterr().out


def doubled(key, record):
    yield key, 2 * record["n"]


def test_tables_of_several_formats_stay_in_columns(files, in_columns):
    source = union(
        read_csv(files.make("a.csv", "k,n\nx,1\n"), key="k", types={"n": int}),
        read_jsonl(files.make("b.jsonl", '{"id": "x", "n": 2}\n'), key="id"),
        read_jsonl("b.jsonl"),
    )
    result = Job().map(doubled).fold(agg.sum).run(source, workers=1)
    assert result.to_dict() == {"x": 6, "b.jsonl": 4}
    assert result.figures.tasks()[0].tallies["batches compiled"] == 3


def test_a_result_in_columns_can_be_followed_by_a_file(files, in_columns):
    table = read_csv(files.make("a.csv", "k,n\n" + "x,1\n" * 5000), key="k", types={"n": int})
    earlier = Job().run(table, workers=1)
    assert earlier.source.has_columns()
    result = Job().map(doubled).fold(agg.sum).run(union(earlier, table), workers=1)
    assert result.to_dict() == {"x": 20_000}


def test_mistakes_are_named(files):
    with pytest.raises(PlanError, match="at least one"):
        union()
    with pytest.raises(PlanError, match=r"union\(\*sources\)"):
        union([read_text("a"), read_text("b")])
    with pytest.raises(FileNotFoundError, match="gone"):
        Job().run(union(files.make("f", "a"), "gone"), workers=1)
    with pytest.raises(JobError, match="are the paths of the files"):
        Job().join(union("f", "f")).run({"a": 1}, workers=1)
