"""Random classes whose constructors set their fields, in compiled code."""

import os
import random
import textwrap

from daskmr import Job
from tests.columnar.both_paths import same

EXAMPLES = int(os.environ.get("EXAMPLES", 10))
LINES = [f"{'abc'[n % 3]} {n * 5 % 7}" for n in range(14)]
CONSTRUCTOR = [
    "self.size += 1",
    "self.size, self.other = self.other, self.size",
    "self.other: int = self.twice(self.size)",
    "if self.size > self.LIMIT: self.late = self.name * 2",
    "if self.size % 2: self.late = None\nelse: self.other = -1",
    "if self.size == 6: raise ValueError(line)",
    "self.items = [self.size * n for n in range(self.other % 4)]",
    "self.items = []\nfor n in range(self.size): self.items.append(n); self.other += n",
    "self.items = self.late = [1]\nself.items.append(2)",
    "while self.size > 3: self.size -= 2",
    "try: self.other = int(self.name)\nexcept ValueError: self.other = 9",
    "self.other = 12 // self.size",
    "self.late = self.is_big",
    "self.late = self.total(); self.items.append(5)",
]
MAKERS = [
    "one = Row(line)",
    "one = Row.parse(line)",
    "one = Row(line) if line[0] != 'b' else Row('z 3')",
    "try: one = Row(line)\nexcept (ValueError, ZeroDivisionError): return",
    "one = None\nif line[-1] > '1': one = Row(line)",
    "for word in 'x', 'y': one = Row(word + line)",
]
USES = [
    "yield one.name, (one.size, one.other, one.late)",
    "if one is None: return",
    "if not one or one.is_big: return",
    "yield 'items', one.items",
    "yield 'sum', sum(n + one.size for n in one.items)",
    "for n in one.items: yield one.name, one.plus(n)",
    "yield 'more', larger(one, Row('q 2')).name",
    "other = one\none = Row('r 1')\nyield other.name, one.LIMIT",
]
SOURCE = """
class Row:
    LIMIT, late = 3, "unset"

    def __init__(self, line):
        self.name, size = line.split()
        self.size, self.other, self.items = int(size), len(line), [len(size)]
{}

    @classmethod
    def parse(cls, line):
        if line.startswith("c"):
            return None
        return cls(line)

    @staticmethod
    def twice(n):
        return 2 * n

    @property
    def is_big(self):
        return self.size > self.LIMIT

    def total(self):
        return sum(self.items)

    def plus(self, n):
        return self.size + n if n else self.other

def larger(one, other):
    return one if one.size > other.size else other

def mapper(path, line):
{}
    yield "end", 1
"""


def test_random_classes_give_the_same(load, text):
    lines, compiled = text(LINES), 0
    for seed in range(EXAMPLES):
        r = random.Random(seed)
        constructor = textwrap.indent("\n".join(r.sample(CONSTRUCTOR, 2)), 8 * " ")
        mapper = textwrap.indent("\n".join([r.choice(MAKERS), *r.sample(USES, 3)]), 4 * " ")
        job = Job().map(load(SOURCE.format(constructor, mapper)).mapper)
        compiled += bool(same(job, lines, skip_errors=1.0)["batches compiled"])
    assert compiled > EXAMPLES / 2
