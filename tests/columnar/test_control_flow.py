"""Loops, branches and ``try`` statements do all that Python does, and in its order."""

import textwrap

import pytest

from daskmr import Job
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar.both_paths import same, same_and_compiled

LINES = ["3 bb 12 a", "dd e", "5 5 1 ccc", "f gg hhh iiii f"] * 3
HEADER = """
from daskmr import count

class Line:
 def __init__(self, words): self.words = [word.upper() for word in words]

def itself(items): return items

def counted(word):
 count("words")
 return word

def mapper(key, line):
 words = line.split()
"""
COMPILED = {
    "two loops over one field": """
        line = Line(words)
        for word in line.words: yield word, 1
        for again in line.words: yield again, 2""",
    "a loop over a field within another": """
        line = Line(words)
        for word in line.words: yield word, [other for other in line.words if other != word]""",
    "a list that is read in a loop over it": """
        total = 0
        for word in words:
         yield word, total
         codes = [ord(letter) + 1 for letter in word]
         total += sum(code * sum(codes) for code in itself(codes))""",
    "a best value that is stored twice": """
        best, found = 0, {}
        for word in words:
         if len(word) > best: best = found["longest"] = len(word)
        yield best, found""",
    "a function of a repeated word, joined to a choice among others": """
        for word in (line + " ba").split():
         yield "".join(sorted(word)) + max(f"{len(line)}!", "0"), 1""",
    "a function of a repeated word, added to a test that is known already": """
        is_late = f"{line}!" > "c"
        for word in (line + " ba").split(): yield word, len(set(word)) + bool(is_late)""",
}
OTHERS = {
    "a slice of a table, where an item could be": """
        part = slice(len(words) % 2, 2)
        yield bool([True, False][part]), "%s" % ("ab", "cd")[part][:1]""",
    "identity that a function tests": """
        import operator
        yield operator.is_(words, words), list(map(operator.is_not, words, words))""",
    "a keyword that the real function lacks": "yield 1, bool(value=len(words) > 2)",
    "a best list that changes afterwards": """
        best = []
        for word in words:
         group = [word]
         if group > best: best = group
         group.append("!")
        yield 1, best""",
    "a best list that changes once it is chosen": """
        best = []
        for word in words:
         if list(word) > best:
          best = list(word)
          best.append("!")
        yield 1, best""",
    "a first value whose variable is unset": """
        if len(words) > 2: first = None
        for word in words:
         if first is None: first = word
        yield 1, 1""",
    "a walrus in a conversion that may fail": """
        word = "before"
        try: pair = word, int(word := words[0])
        except ValueError: pair = None
        yield word, pair""",
    "the source of a generator that is never read": """
        try: unread = (counted(letter) for letter in words[3])
        except IndexError: return
        yield 1, 1""",
}


def job_of(body, load):
    return Job().map(load(HEADER + textwrap.indent(textwrap.dedent(body), " ")).mapper)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_mappers(name, load, text):
    same_and_compiled(job_of(COMPILED[name], load), text(LINES))


@pytest.mark.parametrize("name", OTHERS)
def test_mappers_that_may_be_refused(name, load, text):
    same(job_of(OTHERS[name], load), text(LINES))


def test_a_value_that_a_skipped_turn_leaves_is_not_taken_for_an_int():
    def mapper(key, line):
        size = 0.1
        for place in (3, 4):
            try:
                size = len(line.split()[place])
            except IndexError:
                continue
        yield key, size

    # Ints would be added up early, in another order.
    assert translate([mapper], Library(), str).value_kind is object
