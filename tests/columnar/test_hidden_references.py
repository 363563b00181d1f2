"""Mappers that reach an object in a way that the compiler could overlook give Python's answer."""

import json
import textwrap

import pytest

from daskmr import Job
from tests.columnar.both_paths import same

HEADER = """
import json, re
from heapq import heappush, heappushpop
from typing import NamedTuple

class Path(NamedTuple):
    steps: list
    def copy(self): return self.steps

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
}


@pytest.mark.parametrize("name", BODIES)
def test_both_paths_agree(load, text, name):
    record = {"u": {"at": {"x": 1}}, "items": [{"n": 1}], "xs": [5, 7, 1, 9, 8, 2]}
    module = load(HEADER + textwrap.indent(textwrap.dedent(BODIES[name]), " "))
    assert not same(Job().map(module.mapper), text([json.dumps(record)] * 3))["errors"]
