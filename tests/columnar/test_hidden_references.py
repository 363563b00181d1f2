"""Mappers that reach an object in a way that the compiler could overlook give Python's answer."""

import json
import textwrap

import pytest

from daskmr import Job
from tests.columnar.both_paths import same

HEADER = """
import json, re
from collections import defaultdict
from heapq import heappush, heappushpop
from ipaddress import ip_network
from itertools import chain
from typing import NamedTuple

class Path(NamedTuple):
    steps: list
    def copy(self): return self.steps

class Span(NamedTuple):
    size: int
    def union(self, items): return items

class Row(tuple):
    def __init__(self, items): self.size = len(items)

def views(count):
    table = {}
    for n in range(count):
        table[n] = len(table)
        yield table.values()

def prefixes(items):
    prefix = []
    for item in items:
        prefix.append(item)
        yield prefix

def letters(word):
    yield from word

FIRST, WORD = 0, re.compile("[a-z]+")

def mapper(key, line):
 e = json.loads(line)
"""
BODIES = {
    "a list read through or": """
        for item in e["items"]: item["n"] += 1
        yield 1, sum(one["n"] for one in e.get("items") or [])""",
    "a holder read through or": """
        at = (e.get("u") or {}).get("at")
        e["u"]["at"]["x"] = 5
        yield 1, at""",
    "a default that has one item twice": """
        for item in e.get("none", [{"n": 1}] * 2):
         item["n"] += 1
         yield 1, item["n"]""",
    "an alias whose holder has an alias": """
        at = e["u"]["at"]
        user = e["u"]
        user["at"] = {"y": 1}
        at["x"] = 2
        yield 1, len(at)""",
    "a spread dict": """
        base = {"a": []}
        groups = {**dict(base)}
        for x in e["xs"]: groups["a"].append(x)
        yield 1, base""",
    "a heap that is filled twice": """
        heap = []
        for part in e["xs"], e["xs"]:
         for x in part:
          if len(heap) < 3: heappush(heap, x)
          else: heappushpop(heap, x)
         yield 1, sorted(heap)""",
    "a heap that a lambda reads": """
        heap = []
        size = lambda: len(heap)
        for x in e["xs"]:
         if len(heap) < 3: heappush(heap, x)
         else: heappushpop(heap, x)
         yield 1, size()""",
    "a method with a standard name": """
        path = Path(e["xs"])
        steps = path.copy()
        steps.append(1)
        yield 1, path.steps""",
    "an instance that is an empty tuple": "yield 1, not Row([])",
    "a yielded view": "yield 1, [sum(view) for view in views(len(e['xs']))]",
    "a view that equals itself": """
        view = e["u"].values()
        yield 1, view == view""",
    "a view that is twice in a set": """
        view = e["u"].values()
        yield 1, len({view for _ in e["xs"]})""",
    "equal calls that make unequal objects": r"""
        yield 1, len({re.match(r"(.)\1", word) for word in ["aa" for _ in e["xs"]]})""",
    "a list that a generator goes on filling": """
        for prefix in prefixes(e["xs"]):
         yield 1, prefix
         if len(prefix) > 2: break""",
    "a used iterator within a try": """
        rest = iter(e["xs"])
        count = len(list(rest))
        while count:
         count -= 1
         try: rest = list(rest)
         except Exception: rest = "bad"
        yield 1, rest""",
    "a method that keeps its argument": """
        items = list(e["xs"])
        kept = Span(len(line)).union(items)
        items.append(1)
        yield 1, kept""",
    "a sum that is its start": """
        total = sum([], start=e["xs"])
        total.append(1)
        yield 1, e["xs"]""",
    "items that are stored in a slice": """
        items = []
        while not items:
         items[:] = list(e["items"])
         items[0]["n"] = 2
        yield 1, e["items"]""",
    "a pop at a named place": """
        items = list(e["xs"])
        yield 1, items.count(items.pop(FIRST))""",
    "a pop beside an iterator": """
        words = line.split()
        letters = chain.from_iterable(words)
        both = list(chain(letters, [words.pop()]))
        yield 1, both""",
    "a dict that is given two names at once": """
        for x in e["xs"]:
         first = second = {}
         first[x] = e["items"]
         second[x].append(x)
        yield 1, e["items"]""",
    "a list that is stored as it is named": """
        table = {}
        table[line], _ = (items := []), 1
        items.append(1)
        yield 1, table""",
}
#: Each has, from a line, some objects that change when they are read.
UNSTABLE = {
    "one iterator twice": "yield 1, dict(zip(*[iter(line.split())] * 2))",
    **{
        made: f"parts = {made}\nyield 1, len(list(chain(*parts)))"
        for made in (
            "list(map(reversed, line.split()))",
            "[(letter for letter in word) for word in line.split()]",
            "[WORD.finditer(word) for word in line.split()]",
            "[letters(word) for word in line.split()]",
        )
    },
    "hosts": """
        hosts = []
        while not hosts: hosts.append(ip_network(f"10.0.{len(line)}.0/30").hosts())
        yield 1, len(list(zip(*hosts)))""",
    "inner defaultdicts": """
        table = {word: defaultdict(int) for word in line.split()}
        yield 1, str(table)
        turns = 1
        while turns: turns = table["a"]["z"]""",
}


@pytest.mark.parametrize("name", BODIES)
def test_both_paths_agree(load, text, name):
    record = {"u": {"at": {"x": 1}}, "items": [{"n": 1}], "xs": [5, 7, 1, 9, 8, 2]}
    module = load(HEADER + textwrap.indent(textwrap.dedent(BODIES[name]), " "))
    assert not same(Job().map(module.mapper), text([json.dumps(record)] * 3))["errors"]


@pytest.mark.parametrize("name", UNSTABLE)
def test_equal_lines_share_nothing_that_changes_when_it_is_read(load, text, small_batches, name):
    body = textwrap.indent(textwrap.dedent(UNSTABLE[name]), " ")
    module = load(HEADER.removesuffix(" e = json.loads(line)\n") + body)
    assert not same(Job().map(module.mapper), text(["a b c d"] * 100))["errors"]
