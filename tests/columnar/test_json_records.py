"""JSON that is decoded a few lines at a time gives the columns that whole lines would."""

import json
import random
import re
from collections import defaultdict

import pytest

from daskmr import Job, read_jsonl
from daskmr.columnar import BadRows
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler import calling
from daskmr.columnar.kernels import json_records
from daskmr.columnar.kernels.json_records import loads
from tests.columnar.both_paths import same_and_compiled
from tests.columnar.test_parsing_kernels import compare_fields, json_value


@pytest.fixture(autouse=True)
def few_lines_at_once(monkeypatch):
    monkeypatch.setattr(json_records, "_LINES_AT_ONCE", 7)
    monkeypatch.setattr(json_records, "_history", json_records._History())


@pytest.mark.parametrize("seed", range(4))
def test_known_fields_of_any_types_are_those_of_python(seed):
    rng = random.Random(seed)
    rows = [json_value(rng, 0, str) for _ in range(60)]
    rows = [row for row in rows if not re.search("NaN|ud800|1e999", row)]
    spoiled = sorted(rng.sample(range(len(rows)), 5))
    lines = [row[1:] if n in spoiled else row for n, row in enumerate(rows)]
    values = [json.loads(row) for n, row in enumerate(rows) if n not in spoiled]
    for _ in range(2):
        with pytest.raises(BadRows) as refusal:
            loads(Text.of(lines))
        assert refusal.value.rows.nonzero()[0].tolist() == spoiled
        compare_fields(refusal.value.rest, values, random.Random(seed))
        # Objects that were needed whole would not be decoded as fields.
        for paths in json_records._history.paths:
            paths -= {path for path in paths if {json_records._WHOLE, 'q"', ""} & {*path}}


def test_a_field_may_change_its_type_between_lines(monkeypatch):
    kinds = [1, 2**70, "x", None, 1.5, True, [1, "y"], "a\nb"]
    records = [{"a": {"b": kind}} for kind in kinds for _ in range(7)] + [{"a": {}}] * 7
    lines = Text.of(list(map(json.dumps, records)))
    loads(lines).field("a").get("b")
    monkeypatch.setattr(json_records, "_whole", None)
    wanted = [record["a"].get("b") for record in records]
    assert repr(loads(lines).field("a").get("b").tolist()) == repr(wanted)


def or_empty(_, post):
    yield (post["place"] or {}).get("city"), post["n"]


def first_match(_, post):
    if link := next((one for one in post.get("links") or [] if one["kind"]), None):
        yield link["kind"], post["n"]


def by_parent(_, post):
    totals = defaultdict(int)
    for link in post["links"] or []:
        totals[link["kind"], link["parent"]] += 1
    yield list(totals.items()), totals.get(("a", None))


def seeks_none(_, post):
    parents = [link["parent"] for link in post["links"] or []]
    yield post["place"] and post["place"]["city"] in parents, post["n"]


def checks_types(_, post):
    yield isinstance(post["place"], dict), isinstance(post["links"], (list, str))


def names_fields(_, post):
    for name in post:
        yield name, list((post["place"] or {}).keys())


def spells(_, post):
    yield 0, json.dumps({"n": [post["n"], len(post["links"] or [])]}, separators=(",", ":"))


@pytest.mark.parametrize(
    "mapper", [or_empty, first_match, by_parent, seeks_none, checks_types, names_fields, spells]
)
def test_nulls_beside_objects_keep_a_mapper_in_columns(mapper, text, monkeypatch):
    rng, names = random.Random(0), ["a", "b", None]

    def post(n):
        links = [{"kind": rng.choice(names), "parent": rng.choice(names)} for _ in range(n % 5)]
        place = rng.choice([None, {"city": rng.choice(names)}])
        return json.dumps({"n": n, "place": place, "links": links or None})

    monkeypatch.setattr(json_records.JsonObjects, "plain", None)
    monkeypatch.setattr(calling, "by_python", None)
    same_and_compiled(Job().map(mapper), read_jsonl(text(map(post, range(90)), ".jsonl")))
