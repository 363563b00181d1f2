"""Whole records of nested JSON move as their lines, and give what rows give."""

import json
import random
from collections import Counter
from datetime import date
from math import inf
from pathlib import Path

import numpy as np
import pytest

from daskmr import Job, agg, from_pairs, read_jsonl
from daskmr.columnar.columns import JsonLines, from_values, stacked
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.json_records import JsonObjects
from daskmr.columnar.shuffling.storing import weight_of
from daskmr.memory.copying import footprint
from tests.columnar.both_paths import same, same_and_compiled

NUMBERS = [1, 1.0, -0.0, 0.0001, 1e-5, 1.5e-9, 1e15, 1e16]
NAMES = from_pairs([(user, {"name": f"n{user}"}) for user in range(7)])


def event(rng, number):
    fields = {
        "n": number,
        "user": rng.randrange(9),
        "tags": ["é\x7f", 2**70, None][: rng.randrange(4)],
    }
    fields["page"] = {"path": "/" * rng.choice([1, 1, 1, 200]), "ms": rng.choice(NUMBERS)}
    line = json.dumps(dict(rng.sample(list(fields.items()), 4)), ensure_ascii=number % 2 == 0)
    return f" {line[:-1]} }}\t" if number % 7 == 0 else line


@pytest.fixture
def lines():
    rng = random.Random(0)
    return [event(rng, number) for number in range(120)]


@pytest.fixture(autouse=True)
def lines_are_moved(monkeypatch):
    moved, take = [], JsonLines.take
    monkeypatch.setattr(JsonLines, "take", lambda *given: moved.append(1) or take(*given))
    monkeypatch.setattr(JsonObjects, "plain", None)
    monkeypatch.setattr("daskmr.runtime.writing._LEAST_COLUMN_ROWS", 10)
    yield
    assert moved


def by_user(_, event):
    yield event["user"], event


def numbered(_, event):
    if event["n"] % 3:
        yield event["user"], (-event["n"], event)


def slowest(user, events):
    yield user, (len(events), max(events, key=lambda event: event["page"]["ms"]))


def paths(user, pairs):
    for _, event in pairs:
        yield event["page"]["path"], event.get("absent")


def changed(user, events):
    for event in events:
        event["tags"].append(event.pop("page"))
        yield user, event


def named(user, pair):
    event, person = pair
    yield person["name"], event["page"]["ms"]


def enriched(_, event):
    event["ms"] = event["page"]["ms"] * 2
    event["n"] = ["\n", event["n"]]
    yield event["user"], event


def trimmed(_, event):
    del event["tags"]
    yield event["user"] if "tags" in event or event else None, event


def dumped(_, event):
    event["ok"] = True
    yield json.dumps(event), json.dumps(event, ensure_ascii=False)


JOBS = {
    "enriched": Job().map(enriched).reduce(slowest),
    "trimmed": Job().map(trimmed).reduce(slowest),
    "stored": Job().map(by_user),
    "reduced": Job().map(by_user).reduce(slowest),
    "sorted values": Job().map(numbered).reduce(paths, sort_values=True),
    "sorted by a field": Job().map(by_user).reduce(slowest, sort_values=lambda one: -one["n"]),
    "changed": Job().map(by_user).reduce(changed),
    "sorted": Job().map(by_user).sort(by=lambda _, event: event["page"]["path"]),
    "top": Job().map(numbered).top(5),
    "joined": Job().map(by_user).join(NAMES).map(named).fold(agg.sum),
    "joined and stored": Job().map(by_user).join(NAMES, how="outer"),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_gives_what_rows_give(name, lines, text):
    same_and_compiled(JOBS[name], read_jsonl(text(lines, ".jsonl")))


def test_json_dumps_spells_a_record_as_python_does(lines, text):
    same_and_compiled(Job().map(dumped), read_jsonl(text(lines, ".jsonl")))


@pytest.mark.parametrize("odd", ["NaN", "1e999", '"text"'])
@pytest.mark.usefixtures("small_batches")
def test_a_record_that_only_python_reads_goes_with_the_others(odd, lines, text):
    lines[50] = f'{{"n": 1, "user": 1, "page": {{"ms": {odd}}}}}'
    assert same(JOBS["reduced"], read_jsonl(text(lines, ".jsonl")))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("odd", ["1", "1e999"])
def test_the_output_has_the_bytes_that_rows_give(suffix, odd, lines, text, tmp_path):
    lines[50] = f'{{"n": 1, "user": 1, "tags": [{odd}], "page": {{"path": "", "ms": 1}}}}'
    source, outputs = read_jsonl(text(lines, ".jsonl")), []
    for flag in True, False:
        outputs.append(Path(tmp_path, f"{flag}{suffix}"))
        Job().map(enriched).run(source, output=str(outputs[-1]), workers=1, compile=flag)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


def test_the_weight_of_lines_is_about_that_of_their_objects(lines):
    for some in lines, [json.dumps({"a": [{}, [], 1.5] * 99})] * 9:
        column = JsonLines(Text.of(some))
        assert 0.5 < weight_of(column) / sum(map(footprint, column.tolist())) < 3


def test_other_dicts_become_lines_only_if_they_would_come_back():
    own = JsonLines(Text.of(['{"a": [1]}'])).take(np.arange(1))
    for row in {"a": -0.0, "b": ["\n", None]}, {}, {"a": {}}:
        assert type(both := stacked([own, from_values([row])])) is JsonLines
        assert repr(both.tolist()) == repr([{"a": [1]}, row])
    for row in {"a": (1,)}, {1: 2}, {"a": inf}, {"a": date.min}, {"a": Counter("x")}:
        assert repr(stacked([own, from_values([row])]).tolist()) == repr([{"a": [1]}, row])


def test_a_source_with_keys_moves_its_lines_too(lines, text):
    counts = same(Job().reduce(slowest), read_jsonl(text(lines, ".jsonl"), key="user"))
    assert counts["batches read as columns"] and counts["batches of groups compiled"]
