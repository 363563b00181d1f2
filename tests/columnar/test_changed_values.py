"""Reducers that change one of their values in place, and mappers that change a side of a join."""

import random
import textwrap

import pytest

from daskmr import Job
from tests.columnar.both_paths import same

HEADER = """
import heapq

def as_dict(_, line):
    key, n = line.split()
    yield key, {"n": int(n), "text": line}

def size(row):
    return row["n"]

def reducer(key, values):
"""

COMPILED = [
    """
    rows = sorted(values, key=size)
    total = sum(row["n"] for row in rows)
    for row in rows:
        row["share"] = row["n"] / total / len(rows)
        yield key, row
    """,
    """
    for rank, row in enumerate(heapq.nlargest(3, values, key=size), 1):
        row.update(rank=rank, key=key)
        del row["text"]
        yield key, row
    """,
    """
    if len(values) > 2:
        best = max(values, key=size)
        best["of"] = len(values)
        best["n"] += 1
        yield key, best
    """,
    """
    values = [row for row in values if row["n"] > 2]
    values.sort(key=size)
    running, kept = 0, []
    for row in values[1:]:
        running += row["n"]
        row["running"] = running
        kept.append(row)
    yield key, kept
    """,
    """
    before = None
    for row in reversed(values):
        if before is not None:
            row["rise"] = row["n"] - before["n"]
        before = row
        yield key, row
    """,
]

# In each of these, a change can be seen in another way.
SHARED = [
    "for row in values:\n    row['n'] = 0\nyield key, values",
    "for row in values:\n    row['n'] += values[0]['n']\n    yield key, row",
    "first = values[0]\nfor row in values:\n    row['n'] += 1\n    yield key, first['n']",
    "ends = values[0], 1\nfor row in values:\n    row['n'] += 1\n    yield key, ends",
    "first = values[0]\nfor row in values:\n    row['m'] = 1\n    yield key, len(first)",
    "for row in values + values:\n    row['n'] += 1\n    yield key, row",
    "rows = list(values)\nrows.append(rows[0])\nfor row in rows:\n row['n'] += 1\n yield key, row",
    "rows = [values[0] for _ in values]\nfor row in rows:\n    row['n'] += 1\n    yield key, row",
    "for _ in range(2):\n    for row in values:\n        row['n'] += 1\n        yield key, row",
    "best = max(values, key=size)\nbest['n'] = -1\nyield key, min(values, key=size)",
    "least = lambda: values[0]['n']\nrow = values[0]\nrow['n'] = -1\nyield key, least()",
    "ns = (one['n'] for one in values)\nrow = values[0]\nrow['n'] = -1\nyield key, list(ns)",
    "row = values[0]\nsame = row\nrow['n'] = -1\nyield key, same",
    "for row in values:\n    row['n'] += 1\nyield key, row\nrow['n'] += 1\nyield key, values[-1]",
    "for row in values:\n    row['m'] += 1\n    yield key, row",
]


@pytest.fixture
def tallies_of(load, text):
    rng = random.Random(0)
    source = text(f"k{rng.randrange(40)} {rng.randrange(1, 9)}" for _ in range(200))

    def tallies_of(body):
        module = load(HEADER + textwrap.indent(textwrap.dedent(body), "    "))
        return same(Job().map(module.as_dict).reduce(module.reducer), source)

    return tallies_of


@pytest.mark.parametrize("body", COMPILED)
def test_a_reducer_that_changes_its_values_is_compiled(tallies_of, body):
    counts = tallies_of(body)
    assert counts["batches of groups compiled"] and not counts["records of groups fell back"]


@pytest.mark.parametrize("body", SHARED)
def test_a_change_that_can_be_seen_elsewhere_is_seen(tallies_of, body):
    assert bool(tallies_of(body)["errors"]) == ("['m'] +=" in body)


@pytest.mark.parametrize("change", ["row['a'] += [1]", "part = row['a']; part += [1]"])
def test_an_operator_changes_a_list_that_a_value_has_twice(load, text, change):
    module = load(f"""
        def mapper(_, line):
            words = line.split()
            yield line, {{"a": words, "b": words}}

        def reducer(key, values):
            for row in values:
                {change}
                yield key, row["b"]
    """)
    same(Job().map(module.mapper).reduce(module.reducer), text(["a b", "c"] * 20))


AFTER_A_JOIN = {
    "row, other = pair\nrow['m'] = other['n']\nyield row.pop('text'), row": True,
    "row, other = pair\nother['n'] += row['n']\nyield (key, row.pop('n')), (row, other)": True,
    "row, other = pair\nrow.update(other, k=key)\nyield len(row), (row.pop('n'), len(row))": True,
    "row, other = pair\nyield key, (row, row.pop('n'))": False,
    "row, other = pair\nrow['n'] = -1\nyield key, pair": False,
    "for _ in 'ab':\n    row, other = pair\n    row['n'] += 1\n    yield key, row": False,
    "row, other = both = pair\nrow['n'] = -1\nyield key, both": False,
}


@pytest.mark.parametrize("body", AFTER_A_JOIN)
def test_a_mapper_changes_the_sides_of_a_join(load, text, body):
    module = load(
        HEADER.replace("reducer(key, values)", "f(key, pair)") + textwrap.indent(body, " ")
    )
    rng = random.Random(0)
    source = text(f"k{rng.randrange(20)} {rng.randrange(9)}" for _ in range(40))
    rows = Job().map(module.as_dict)
    job = rows.join(rows.run(source, workers=1, progress=False)).map(module.f)
    counts = same(job, source)
    assert not any("fell back" in name for name in +counts)
    assert bool(counts["batches of pairs compiled"]) == AFTER_A_JOIN[body]


def test_the_parts_of_another_tuple_may_be_one_object(load, text):
    module = load("""
        def twice(_, line):
            row = {"n": len(line)}
            yield line, (row, row)

        def change(key, pair):
            one, other = pair
            one["n"] += 1
            yield key, other
    """)
    job = Job().map(module.twice).join({"a": 1}, how="semi").map(module.change)
    same(job, text(["a", "b"] * 9))
