"""``agg.X.of(field)`` gives what SQL's aggregate of a column gives."""

import collections
import dataclasses
import json
import math
import operator
import random

import duckdb
import pytest

from daskmr import CheckError, Fold, Job, JobError, PlanError, agg, from_pairs, read_jsonl
from daskmr.engine import planning
from tests.columnar.both_paths import tallies

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Order:
    x: int


def folded(aggregate, values, **options):
    pairs = from_pairs([("k", value) for value in values])
    return Job().fold(aggregate).run(pairs, **options or {"workers": 1}).to_dict()["k"]


RUNNING_TOTALS = {
    "count(*)": agg.count,
    "count(cents)": agg.count.of("cents"),
    "sum(cents)": agg.sum.of("cents"),
    "avg(cents)": agg.mean.of("cents"),
    "max(kilos)": agg.max.of("kilos"),
    "sum(id % 7)": agg.sum.of(lambda order: order["id"] % 7),
}
IN_GROUPS = {
    "min(buyer)": agg.min.of("buyer"),
    "count(DISTINCT buyer)": agg.approx_distinct.of("buyer"),
    "stddev(cents)": agg.stdev.of("cents"),
    "sum(kilos)": agg.sum.of("kilos"),
}


@pytest.mark.parametrize("in_columns", [False, True])
@pytest.mark.parametrize("folds", [RUNNING_TOTALS, IN_GROUPS], ids=["totals", "groups"])
def test_fields_are_folded_as_duckdb_does_it(folds, in_columns, tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "orders.jsonl"
    with path.open("w") as file:
        for n in range(900):
            fields = {"cents": rng.randrange(999), "kilos": rng.random(), "buyer": f"b{n % 50}"}
            # One shop has nothing but gaps.
            fields = {k: v if n % 5 and rng.random() < 0.8 else None for k, v in fields.items()}
            print(json.dumps({"shop": n % 5, "id": n, **fields}), file=file)
    if in_columns:
        monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
        # No group is left to Python.
        monkeypatch.setattr(agg.Several, "summarise", None)
        monkeypatch.setattr(agg.Several, "conclude", None)
    result = Job().fold(folds).run(read_jsonl(path, key="shop"), workers=1)
    query = f"SELECT shop, {', '.join(folds)} FROM read_json(?) GROUP BY shop"
    with duckdb.connect() as database:
        rows = database.execute(query, [str(path)]).fetchall()
    assert result.to_dict() == {shop: pytest.approx(dict(zip(folds, row))) for shop, *row in rows}
    assert bool(tallies(result)["batches compiled"]) == in_columns


def test_parts_with_a_field_and_without_can_be_mixed_and_nested(where):
    product = Fold(lambda: 1, operator.mul, operator.mul)
    folds = {"last": agg.max, "y": {"all": agg.distinct.of(1), "product": product.of(-1)}}
    found = folded(folds, [(1, 2), (2, None), (0, 5)], partitions=3, **where)
    assert found == {"last": (2, None), "y": {"all": {2, 5}, "product": 10}}


def test_a_key_with_nothing_but_none_keeps_its_pair():
    folds = [agg.sum, agg.count, agg.distinct, agg.top(2), agg.quantiles(0, 1), agg.approx_distinct]
    found = [folded(fold.of("x"), [{"x": None}]) for fold in folds]
    assert found == [None, 0, set(), [], (None, None), 0]


def test_zero_and_nan_are_not_passed_over():
    assert folded(agg.count.of(0), [[0], [""], [math.nan], [None]]) == 3


@pytest.mark.parametrize("in_columns", [False, True])
def test_a_name_finds_an_attribute_too(in_columns, monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0 if in_columns else 2**30)
    job = Job().map(lambda n, kind: [("k", [Point(n, 0), Order(n), {"x": n}][kind])])
    assert job.fold(agg.sum.of("x")).run([0, 1, 2, 0], workers=1).to_dict() == {"k": 6}


def test_a_fold_that_cannot_be_split_takes_its_field_from_values_on_disk():
    from_ten = Fold(lambda: 10, operator.add, operator.add)
    folds = {"sum": from_ten.of(0), "mean": agg.mean.of(0)}
    found = folded(folds, [(1,), (None,)] * 2000, workers=1, memory="16KiB")
    assert found == {"sum": 2010, "mean": 1}


def test_a_record_that_lacks_the_field_is_named_and_can_be_skipped():
    job, source = Job().fold(agg.sum.of("x")), from_pairs([("k", {"x": 1}), ("k", {"y": 2})])
    with pytest.raises(JobError, match=r"(?s)step 1 \(fold of 'x'\).*record 1.*KeyError: 'x'"):
        job.run(source, workers=1)
    assert job.run(source, workers=1, skip_errors=1, progress=False).to_dict() == {"k": 1}
    with pytest.raises(JobError, match="a str has no field 'count'"):
        folded(agg.max.of("count"), ["a line"])


@pytest.mark.parametrize("compile", [True, False])
def test_a_value_that_is_none_is_passed_over_as_its_fields_would_be(monkeypatch, compile):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    folds = {"sum": agg.sum.of("x"), "some": agg.count.of("x"), "all": agg.count}
    found = folded(folds, [{"x": 2}, None] * 300, workers=1, compile=compile)
    assert found == {"sum": 600, "some": 300, "all": 600}


def test_check_probes_a_field_function_and_a_fold_within_of():
    sample = from_pairs([("k", (n,)) for n in range(9)])
    for fold in agg.sum.of(lambda _: random.random()), Fold(int, operator.add, operator.sub).of(0):
        with pytest.raises(CheckError):
            Job().fold(fold).check(sample)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: agg.sum.of(["a", "b"]), "a field's name, an index or a function"),
        (lambda: agg.sum.of("a").of("b"), "has its field already"),
        (lambda: Job().fold(agg.sum.of(lambda key, value: 1)), r"a function of \(value\)"),
        (lambda: Job().reduce(agg.sum.of("a")), r"for agg.sum.of\('a'\), use fold"),
    ],
)
def test_mistakes_are_refused_before_the_run(make, message):
    with pytest.raises(PlanError, match=message):
        make()
