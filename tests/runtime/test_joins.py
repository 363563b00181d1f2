"""A join has one order, and says so when its keys cannot match."""

import dask.bag as db
import pytest

from daskmr import Job, JobError, PlanError, from_pairs, read_csv, read_pairs, read_text
from daskmr.engine import join_order

#: Options of the join and of the run, for a broadcast, a shuffle that restores the order, and one
#: that does not.
PATHS = {
    "broadcast": ("inner", {}),
    "restored": ("left", {"memory": "16KiB"}),
    "shuffled": ("outer", {"partitions": 3}),
}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "names.csv").write_text("id,name\na,Ann\nb,Bo\n")
    return read_csv(tmp_path / "names.csv")


def by_id(path, record):
    yield record["id"], record["name"]


def first_keys(other, **options):
    job = Job().join(other).top(3, by=lambda key, both: 0)
    return [key for key, _ in job.run(dict.fromkeys(range(30), 0), **options)]


def rows(count):
    # Each block holds the names of the fields once, so more blocks take more bytes.
    return {n: {"the name of a field": n, "the name of another": 0.5} for n in range(count)}


@pytest.mark.parametrize("as_result", [False, True], ids=["a dict", "a Result"])
def test_the_order_near_the_limit_does_not_depend_on_the_settings(as_result, monkeypatch, where):
    tight = {"memory": "64KiB", "partitions": 2, **where}
    sizes = [Job().run(rows(300), **options).source.size() for options in (where, tight)]
    assert sizes[0] < sizes[1]
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", sum(sizes) // 2)
    one, other = (
        first_keys(Job().run(rows(300), **options) if as_result else rows(300), **options)
        for options in (where, tight)
    )
    assert one == other


def test_only_a_small_source_keeps_the_order_of_the_input(monkeypatch):
    size = Job().run(rows(300), workers=1).source.size()
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", size)
    assert first_keys(rows(250), workers=1) == [0, 1, 2]
    assert first_keys(rows(400), workers=1) != [0, 1, 2]


def test_a_list_of_pairs_is_refused_with_the_keyed_form(where):
    with pytest.raises(JobError, match=r"step 1 .* a list of 1 are its indexes.*join\(from_pairs"):
        Job().join([("a", 1)]).run({"a": "left"}, **where)
    with pytest.raises(JobError, match=r"a list of 1 are its indexes.*run\(from_pairs"):
        Job().join({"a": "right"}, how="left").run([("a", 1)], **where)


def test_a_bag_of_pairs_is_refused_too():
    with pytest.raises(JobError, match=r"a Dask Bag .* are its indexes"):
        Job().join(db.from_sequence([("a", 1)])).run({"a": "left"}, workers=1)


@pytest.mark.parametrize("kind", [list, iter])
def test_pairs_whose_keys_could_pass_for_indexes_are_refused(kind):
    pairs = [(1, "one"), (0, "zero")]
    with pytest.raises(PlanError, match=r"look like pairs, such as \(1, 'one'\).*from_pairs"):
        Job().join(kind(pairs)).run({0: "left"}, workers=1)
    with pytest.raises(PlanError, match="look like pairs"):
        Job().join({0: "right"}).to_bag(kind(pairs))
    by_index = Job().join(from_pairs(enumerate(pairs))).run({0: "left"}, workers=1)
    assert list(by_index) == [(0, ("left", (1, "one")))]


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
def test_a_table_without_keys_is_refused_before_any_output(table, how, tmp_path, where):
    with pytest.raises(JobError, match=r"CSV rows of .*names.csv are the paths.*join\(Job\(\).map"):
        Job().join(table, how=how).run({"a": 1}, output=tmp_path / "out.jsonl", **where)
    assert [path.name for path in tmp_path.iterdir()] == ["names.csv"]


def test_the_keyed_forms_of_a_table_work(table):
    with pytest.raises(JobError, match=r"paths of the files.*Job\(\).map\(by_id\).join"):
        Job().join({"a": 1}).run(table, workers=1)
    assert list(Job().map(by_id).join({"a": 1}).run(table, workers=1)) == [("a", ("Ann", 1))]
    keyed = Job().map(by_id).run(table, workers=1)
    assert list(Job().join(keyed).run({"a": 1}, workers=1)) == [("a", (1, "Ann"))]


def test_a_job_may_still_join_by_index_or_by_path(tmp_path, capsys):
    def joined(other, source):
        return list(Job().join(other).run(source, workers=1))

    assert joined(["x", "y"], ["a", "b"]) == [(0, ("a", "x")), (1, ("b", "y"))]
    assert joined([(0.5, 1.5)], {0: "cluster"}) == [(0, ("cluster", (0.5, 1.5)))]
    assert joined(["x"], {7: "out of range"}) == []
    path = str(tmp_path / "a.tsv")
    (tmp_path / "a.tsv").write_text("k\tv\n")
    assert joined(read_text(path), {path: 1}) == [(path, (1, "k\tv"))]
    assert joined({path: 1}, path) == [(path, ("k\tv", 1))]
    assert joined(read_pairs(path), {"other": 1}) == joined(read_text(path), {}) == []
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("path", PATHS)
def test_keys_of_unlike_types_get_one_line(path, where, capsys):
    how, options = PATHS[path]
    other = dict.fromkeys(range(200), "right")
    result = Job().join(other, how=how).run({"1": "a", "2": "b"}, **options, **where)
    assert len(result.figures.stages) == {"broadcast": 2, "restored": 4, "shuffled": 3}[path]
    assert capsys.readouterr().err.splitlines() == [
        f"daskmr: step 1 (join {how}) matched no pair: its input has keys of type str, but the "
        "other source's are int"
    ]


@pytest.mark.parametrize("path", PATHS)
def test_the_line_is_only_for_keys_that_cannot_match(path, capsys):
    how, options = PATHS[path]

    def said(left, right):
        Job().join(dict.fromkeys(right, "x" * 600), how=how).run(left, workers=1, **options)
        return capsys.readouterr().err

    assert "tuple[str, str], but the other source's are tuple[str, int]" in said(
        {("a", "1"): 0}, [("a", 1)]
    )
    assert said({"a": 0}, ["b"]) == said({1.5: 0}, [1]) == said({}, [1]) == said({1: 0}, []) == ""
    assert said({"x": 0, "y": 0, 1: 0}, [1]) == ""
