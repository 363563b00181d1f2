"""Functions of one string, which are evaluated once for each distinct string."""

import pytest

from daskmr import Job
from daskmr.columnar.columns.text import Text
from tests.columnar.both_paths import same

SOURCE = """
from daskmr import count

def kind_of(agent):
    for needle in "bot", "curl":
        if needle in agent.lower():
            return needle
    if agent.endswith("!"):
        raise ValueError(agent)

def total(agent):
    n = 0
    for word in agent.split():
        if word == "x":
            break
        n += 12 // (len(word) - 4)
    return n

def counted(agent):
    for word in agent.split():
        count(word[:3])
    return len(agent)

def mapper(path, line):
    try:
        {}
    except (ValueError, ZeroDivisionError):
        yield "bad", line
"""
AGENTS = ["a Bot " + "é" * 70, "CURLY x y", "", "other one"]


@pytest.mark.parametrize("odd", [[], ["what !"] * 3])
@pytest.mark.parametrize(
    "statement",
    [
        "yield kind_of(line), total(line)",
        "for word in line.split(): yield kind_of(word), total(line)",
        "yield counted(line), line and kind_of(line[1:])",
    ],
)
def test_a_helper_gives_the_same(load, text, statement, odd):
    counts = same(Job().map(load(SOURCE.format(statement)).mapper), text((AGENTS * 9 + odd) * 2))
    assert counts["batches compiled"] and counts["records fell back"] == 2 * len(odd), counts


def test_a_helper_sees_each_string_once(load, text, monkeypatch):
    sizes, contains = [], Text.contains
    monkeypatch.setattr(Text, "contains", lambda *a: sizes.append(len(a[0])) or contains(*a))
    same(Job().map(load(SOURCE.format("yield kind_of(line), 1")).mapper), text(AGENTS * 20))
    assert max(sizes) == len(AGENTS)
