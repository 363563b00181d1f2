"""Named tuples and dataclasses in compiled code."""

import textwrap

import pytest

from daskmr import Job
from daskmr.columnar import Unsupported
from daskmr.columnar.columns import from_values
from daskmr.columnar.compiler import calling
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar.both_paths import same, same_and_compiled

HEADER = """
from dataclasses import InitVar, asdict, dataclass, field, replace
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

SEEN = []

class Sale(NamedTuple):
    units: int
    price: float = 0.5

    def cost(self):
        return self.units * self.price

@dataclass
class Entry:
    name: str
    size: int
    tags: list = field(default_factory=list)

    @classmethod
    def parse(cls, line):
        name, size = line.split()
        return cls(name, size=int(size))

    @property
    def is_big(self):
        return self.size > 3

@dataclass(frozen=True, slots=True, kw_only=True)
class Slotted:
    size: int

@dataclass
class Adjusted:
    size: int

    def __post_init__(self):
        self.size += 1

@dataclass
class Noting:
    size: int

    def note(self):
        SEEN.append(self.size)
        return len(SEEN)

@dataclass
class Falsy:
    size: int

    def __bool__(self):
        return self.size > 3

@dataclass
class Growing:
    size: int

    def grown(self):
        self.size += 1
        return self.size

@dataclass(eq=False)
class Unique:
    size: int

@dataclass
class Extra:
    size: int
    unused: InitVar[int] = 0

class Grade(Enum):
    A, B, C = "abc"

class Loud(Enum):
    A, B, C = "abc"

    def note(self):
        SEEN.append(self)

class Call:
    LONG = 3
    note = "none"

    def __init__(self, line, *, scale=1):
        self.name, size = line.split()
        self.size = self.number(size) * scale
        self.digits = []
        for n in range(self.size):
            self.digits.append(n % 2)
        if self.size > self.LONG:
            self.note = self.name.upper()

    @staticmethod
    def number(text):
        return int(text)

    @classmethod
    def parse(cls, line):
        return None if line.endswith("0") else cls(line)

    @property
    def is_long(self):
        return self.size > self.LONG

    def beats(self, other):
        return self.size > other.size

    def copy(self):
        return self.digits

class Short(Call):
    LONG = 1

class Tight:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = 6 // size if size < 7 else 0

class TooTight(Tight):
    __slots__ = ()

    def __init__(self, size):
        self.size = self.other = size

class Stale:
    def __init__(self, size):
        self.size = size
        me = self.itself()
        self.size += 1
        self.seen = me.size

    def itself(self):
        return self

class Clamped:
    def __init__(self, size):
        self.size = size

    size = property(lambda self: 1, lambda self, size: None)

class Early:
    def __init__(self, size):
        self.size = 0
        if size > 3:
            return
        self.size = size

@dataclass
class Parsed:
    text: str
    base: int = 10
    size: int = field(init=False)

    def __post_init__(self):
        self.size = int(self.text, self.base) if self.base != 10 else int(self.text)

@dataclass(frozen=True)
class Frozen:
    size: int

    def __post_init__(self):
        self.size += 1

POINTS = {Grade.A: 1, Grade.B: 2}

def slowly(n):
    while n > 2:
        n -= 2
    return Entry("x", n)

def mapper(path, line):
    name, n = line.split()
    n = int(n)
"""
LINES = [f"{'abc'[n % 3]} {n * 5 % 7}" for n in range(40)]


@pytest.fixture
def job_of(load):
    def job_of(mapper, reducer="yield key, list(values)"):
        bodies = [textwrap.indent(body, "    ") for body in (mapper, reducer)]
        module = load(HEADER + "\ndef reducer(key, values):\n".join(bodies))
        return Job().map(module.mapper).reduce(module.reducer)

    return job_of


@pytest.mark.parametrize(
    ("mapper", "reducer"),
    [
        ("yield name, Sale(n)", "yield key, sum(s.units * s[-1] for s in values if s)"),
        ("yield name, Sale(n, Sale(n).cost())", "for a, b in values: yield a, b"),
        ("e = Entry.parse(line)\nif e.is_big: yield e.name, e", "for e in values: yield e.size, e"),
        ("e = Entry(name, n) if n else None\nif e is not None: yield e.size, 1", "yield key, 1"),
        ("yield name, Sale(n)._replace(price=n)._asdict()", "yield key, list(values)"),
        ("yield name, asdict(replace(Slotted(size=n), size=-n))", "yield key, list(values)"),
        ("yield name, Slotted(size=n).size", "yield key, sum(values)"),
        ("c = Call(line, scale=2)\nyield c.name, (c.is_long, c.note, c.digits)", "yield key, 1"),
        ("c = Short.parse(line)\nif c and c.is_long: yield c.note, c.LONG", "yield key, 1"),
        ("c = Call.parse(line)\nif c is None: return\nyield c.name, c.size", "yield key, 1"),
        ("yield name, line", "for v in values: yield key, Call(v).beats(Short('x 2'))"),
        ("yield name, line", "n = 0\nfor v in values: c = Call(v); n += c.size\nyield key, n"),
        (
            "yield name, (Adjusted(n).size, Parsed(line[2:]).size, Tight(n + 1).size)",
            "yield key, 1",
        ),
    ],
)
def test_fields_stay_in_columns(job_of, text, monkeypatch, mapper, reducer):
    monkeypatch.delattr(calling, "by_python")
    counts = same(job_of(mapper, reducer), text(LINES))
    assert counts["batches compiled"] and counts["batches of groups compiled"], counts
    assert not [reason for reason in counts if "fell back" in reason]


@pytest.mark.parametrize(
    "mapper",
    [
        "yield name, (Sale(n) == (n, 0.5), Entry(name, n) == Entry('a', 0), Sale(n) + (1,))",
        "yield name, ((n, 0.5) in [Sale(n)], [Sale(n)] == [(n, 0.5)], max(Sale(n), Sale(3)))",
        "yield name, (isinstance(Sale(n), tuple), len(Sale(n)), f'{Entry(name, n)}', *Sale(n))",
        "g = Grade(name)\nyield g.name, (g is Grade.A, g == 'a', g != Grade['B'], POINTS.get(g))",
        "g = Grade.A if n else Grade.B\nyield g.value, [one.name for one in Grade if one != g]",
        "yield name, sorted({Sale(i % 2) for i in range(n)})",
        "yield name, (slowly(n), Decimal(n), asdict(slowly(n))['size'])",
        "t = 0\nfor i in range(n): t += Decimal(i) / 3\nyield name, t",
    ],
)
def test_python_does_the_rest(job_of, text, mapper):
    same_and_compiled(job_of(mapper), text(LINES))


@pytest.mark.parametrize(
    "mapper",
    [
        "yield Sale(n), 1",
        "yield Grade(name), Grade('abcd'[n // 2])",
        "yield name, (Sale(n)._replace(other=1), Sale(1 // n)._replace(units=1))",
        "yield name, Sale(1 // n)._replace(units=1)",
        "yield Decimal(n), 1",
        "yield name, Slotted(size=n)",
        "yield name, Entry(name)",
        "yield name, Entry(name, n).missing",
        "yield name, Sale(n)[2]",
        "a, b, c = Entry(name, n)\nyield a, b",
        "e = Entry(name, n)\ne.tags.append(n)\ne.size += 1\nyield name, e",
        "tags = []\ne = Entry(name, n, tags)\ntags.append(n)\nyield name, e",
        "yield name, Call.parse(line).LONG",
        "yield name, Call.parse(line).number('1')",
        "c = Call(line)\nyield name, (c == c, c == Call(line))",
        "c = Call(line)\nc.size += 1\nc.digits.append(7)\nyield c.size, c.digits",
        "c = Call(line)\nmine = c.copy()\nmine.append(7)\nyield name, c.digits",
        "c = Call(line) if n % 2 else Short(line)\nyield name, c.is_long",
        "c = None\nfor i in range(n): yield name, c and c.size; c = Tight(i + 1)",
        "try: t = Tight(n)\nexcept ZeroDivisionError: return\nyield name, t.size",
        "yield name, (Tight(n).size, Call(line).missing)",
        "yield name, TooTight(n).size",
        "yield name, Stale(n).seen",
        "yield name, Clamped(n).size",
        "yield name, Early(n).size",
        "yield name, Frozen(n).size",
        "SEEN.clear() if n == 0 else 0\nyield name, Noting(n).note()",
        "yield name, bool(Falsy(n))",
        "u = Unique(n)\nyield name, u == u",
        "yield name, vars(Extra(n, 2))",
    ],
)
def test_what_is_unusual_gives_the_same(job_of, text, mapper):
    same(job_of(mapper), text(LINES))


def test_classes_that_have_travelled_by_value_are_compiled(job_of, text):
    job = job_of("yield name, (Entry.parse(line), Sale(n), Slotted(size=n).size, Grade(name).name)")
    counts = same(job, text(LINES), workers=2)
    assert counts["batches compiled"] and counts["batches of groups compiled"], counts


@pytest.mark.parametrize("made", ["Noting(n)", "Loud(name)"])
def test_a_class_with_an_impure_method_is_refused(job_of, text, capsys, made):
    job_of(f"yield name, [one.note() for one in [{made}] * n]").explain(text(LINES))
    assert "(map mapper) is not compiled" in capsys.readouterr().out


def test_a_record_with_a_nan_is_left_to_python(job_of, text):
    assert same(job_of("yield name, Sale(n, float('nan'))"), text(LINES))["batches fell back"]


@pytest.mark.parametrize("by", [lambda key, value: value, lambda key, value: (value[0], value)])
def test_named_tuples_are_sorted(load, text, by):
    same(Job().map(load(HEADER + "    yield name, Sale(n)").mapper).sort(by=by), text(LINES))


def test_records_that_python_has_made_are_joined_in_columns(load, text):
    module = load(HEADER + "    yield name, n")
    others = Job().map(lambda n, name: [(name, module.Sale(n))]).run(dict(enumerate("ab")))
    counts = same(Job().map(module.mapper).join(others, how="left"), text(LINES))
    assert counts["batches joined in columns"], counts


def test_instances_with_an_impure_method_are_not_taken(load):
    module = load(HEADER + "\ndef grow(key, one):\n    yield one.grown(), one\n")
    evaluator = Evaluator(translate([module.grow], Library(), object))
    values = from_values([module.Growing(1)], instances=True)
    with pytest.raises(Unsupported, match="may not be pure"):
        evaluator.run(lambda: values, values)
