"""A spelling that only looks like a common idiom keeps its own meaning."""

import textwrap

import pytest

from daskmr import Job
from tests.columnar.both_paths import same, same_and_compiled

LINES = ["a bb ccc a", "dd e", "a ff"] * 3
NEAR_MISSES = {
    "a sum whose term changes the key": """
        for _ in line.split():
         if stack[-1] not in found: found[stack[-1]] = 0
         found[stack[-1]] += len(stack.pop())""",
    "a list whose item changes the key": """
        for _ in line.split():
         if stack[-1] in found: found[stack[-1]].append(stack.pop())
         else: found[stack[-1]] = [stack.pop()]""",
    "a reader whose list grows": """
        todo = [line]
        for row in csv.reader(todo):
         if " " in row[0]: todo.append(row[0].replace(" ", ","))
         found[row[0]] = len(row)""",
}


def job_of(body, load):
    start = "import csv\ndef mapper(key, line):\n found, stack = {}, ['end'] + line.split()"
    body = textwrap.indent(textwrap.dedent(body), " ")
    return Job().map(load(f"{start}{body}\n yield 1, found").mapper)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name, load, text):
    same_and_compiled(job_of(NEAR_MISSES[name], load), text(LINES))


def test_a_key_that_the_first_entry_changes_is_missing(load, text):
    body = """
        for word in stack:
         if (not found) not in found: found[not found] = 0
         found[not found] += 1"""
    assert same(job_of(body, load), text(LINES))["errors"]
