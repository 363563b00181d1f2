"""``filter``, ``distinct`` and the joins that filter run in columns, and give what rows give."""

import json
import random

import pytest

from daskmr import Job, read_csv, read_jsonl
from daskmr.columnar.columns import from_values
from daskmr.columnar.comparing.hashing import column_hashes
from daskmr.core.equality import groupable, groupables
from daskmr.shuffle.hashing import stable_hash, stable_hashes
from tests.columnar.both_paths import outcome, same, same_and_compiled
from tests.columnar.shapes import maker


@pytest.fixture
def orders(text):
    rng = random.Random(0)
    records = [
        {"id": rng.randrange(40), "paid": rng.random() < 0.8, "note": rng.choice(["é", None])}
        for _ in range(600)
    ]
    return read_jsonl(text(map(json.dumps, records), ".jsonl"), key="id")


def test_a_filter_is_compiled(orders):
    same_and_compiled(Job().filter(lambda id, order: order["paid"] and id % 3), orders)


def test_records_are_made_distinct_in_columns(orders, monkeypatch):
    expected, _ = outcome(Job().distinct(), orders, compile=False)
    monkeypatch.setattr("daskmr.columnar.comparing.hashing._kernels_are_right", lambda: True)
    monkeypatch.setattr("daskmr.columnar.comparing.hashing._one_by_one", None)
    found, counts = outcome(Job().distinct(), orders)
    assert found == expected
    assert counts["batches compiled"] and counts["batches of groups compiled"]
    assert not [reason for reason in counts if "fell back" in reason]


def test_values_of_any_shape_have_one_hash_singly_together_and_in_columns():
    for rng in map(random.Random, range(80)):
        make = maker(rng)
        values = [make(rng) for _ in range(20)]
        keys = list(map(groupable, values))
        expected = list(map(stable_hash, keys))
        assert stable_hashes(keys) == expected
        assert groupables(values) == keys
        assert column_hashes(from_values(values, fresh=True)).tolist() == expected


@pytest.mark.parametrize(
    "odd",
    [{"n": 1.0, "id": True}, {"id": 1, "n": float("nan")}, {"id": [1], "n": {}}, {"id": 1, 2: 1}],
)
def test_a_record_has_the_same_form_and_hash_among_records_that_are_alike(odd):
    records = [*({"id": n, "n": n / 2} for n in range(9)), odd]
    for values in records, [("path", record) for record in records]:
        keys = list(map(groupable, values))
        assert groupables(values) == keys
        assert stable_hashes(keys) == list(map(stable_hash, keys))


def test_dicts_whose_fields_are_in_another_order_are_not_distinct(text, small_batches):
    lines = ['{"id": 1, "n": 2}'] * 40 + ['{"n": 2.0, "id": 1}'] * 40
    source = read_jsonl(text(lines, ".jsonl"), key="id")
    assert list(Job().distinct().run(source, workers=1)) == [(1, {"id": 1, "n": 2})]


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_both_tables_of_a_join_that_filters_are_read_as_columns(orders, text, how):
    names = text(["id,name", *(f"{n % 20},n{n}" for n in range(50))], ".csv")
    counts = same(Job().join(read_csv(names, key="id", types={"id": int}), how=how), orders)
    assert counts["batches read as columns"] == 2 and counts["batches joined in columns"]
