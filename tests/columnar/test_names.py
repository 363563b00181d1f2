"""A variable means what Python says, whatever it is called and however late it is read."""

import textwrap

import pytest

from daskmr import Job, JobError
from tests.columnar.both_paths import same_and_compiled

LINES = ["a bb ccc a", "dd e", "a ff", "f gg hhh iiii f"] * 3
HEADER = """
from collections import Counter, defaultdict

def loudly(function): return lambda word: function(word) + "!"

def mapper(key, line):
 words = line.split()
"""
COMPILED = {
    "variables named as those of a region": """
        region, failure, items, hash = None, False, [], 0
        left = len(words)
        while left:
         left -= 1
         if len(words[left]) > 2: region, failure, hash = words[left], True, 1
         items.append(left)
         yield str(region), f"{failure} {hash} {len(items)}" """,
    "a list named as the subject of a match": """
        matched = [0, 0]
        for word in words:
         match len(word):
          case 1: matched[0] += 1
          case _: matched[1] += 1
        yield 1, matched""",
    "an iterator that takes the name of its source": """
        words = map(str.upper, words)
        words = (word for word in words if word != "A")
        words = filter(lambda word: len(word) < 3, words)
        yield 1, list(words)""",
    "a pattern that may leave a variable as it was": """
        other = "none"
        match words:
         case [other, "e"] | ["e", other]: pass
        yield 1, other""",
    "a variable that two clauses assign": """
        yield 1, [a for a in words for _ in words for a in (a + "x",)]""",
    "a variable named _": """
        _, found = len(line), {}
        for word in words: found[word] = found.get(word, 1) * 2 + _
        yield 1, found""",
    "a defaultdict's variable that takes a Counter": """
        counts = defaultdict(int)
        for word in words: counts[word] += 1
        while True:
         counts = Counter(counts)
         break
        yield 1, counts == Counter({**counts, "z": 0})""",
    "a walrus in a default": """
        size = 0
        get = lambda given=(size := len(words)): given
        yield get(), size""",
    "a walrus in a first entry": """
        found = {}
        for w in words:
         if w in found: found[w].append(w := w + "x")
         else: found[w] = [(w := w + "x")]
        yield 1, found""",
    "a walrus in a running maximum": """
        top = 0
        for word in words: top = max(top, (top := 0) + len(word) % 3)
        yield 1, top""",
}
OTHERS = {
    "a parameter named as a list": """
        t = [0, 0]
        for word in words: t[0] += max([(len(word), 1), (2, 5)], key=lambda t: t[0])[1]
        yield 1, t""",
    "a generator that reads its own variable": """
        words = (word for word in words if words.count(word) > 1)
        yield 1, list(words)""",
    "a function that reads a comprehension's walrus": """
        last = "-"
        get = lambda: last
        yield 1, [get() for word in words if (last := word)]""",
    "a function within a helper's function": """
        end = "1"
        loud = loudly(lambda word: word + end)
        for word in map(loud, words):
         end = "2"
         yield 1, word""",
    "a function that an inner function makes": """
        end = "1"
        def make(): return [lambda: line + end]
        made = make()
        end = "2"
        yield 1, [get() for get in made]""",
    "a function that reads the variable that it goes to": """
        line = (
         [lambda: len(line)]
        )
        yield 1, [get() for get in line]""",
    "a function under the name of another": """
        index, parts = max, [words[:1], words[1:]]
        last = index(parts)
        last.append("z")
        yield 1, parts""",
    "an unset variable named as a built-in": """
        yield 1, (lambda max=1: max)() + max(1, len(words))
        max = 1""",
    "a capture that only an earlier record has set": """
        match words:
         case [first, _, _, _]: pass
        print(end="")
        yield first, [first for first in words]""",
}


def mapper_of(body, load):
    return load(HEADER + textwrap.indent(textwrap.dedent(body), " ")).mapper


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_mappers(name, load, text):
    same_and_compiled(Job().map(mapper_of(COMPILED[name], load)), text(LINES))


@pytest.mark.parametrize("name", OTHERS)
def test_mappers_that_may_be_refused(name, load, text):
    mapper = mapper_of(OTHERS[name], load)
    try:
        answer = [pair for line in LINES for pair in mapper(None, line)]
    except (AttributeError, NameError) as error:
        answer = type(error)
    try:
        result = list(Job().map(mapper).run(text(LINES), workers=1, progress=False))
    except JobError as error:
        result = type(error.__cause__)
    assert result == answer
