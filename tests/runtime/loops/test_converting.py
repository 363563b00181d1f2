"""The pairs of Python callbacks become columns, and nothing else changes."""

import datetime as dt
import enum
import os
import random
from decimal import Decimal

import pytest

from daskmr import Job, agg
from daskmr.columnar.compiler.planning import compile_stages
from tests.columnar.both_paths import outcome, same

CONVERTED = "tasks whose rows became columns"
ATOMS = [
    lambda r: r.randrange(300),
    lambda r: f"é{r.randrange(300)}",
    lambda r: r.randrange(300) / 4,
    lambda r: r.random() < 0.5,
    lambda r: None,
]
RARE = [None, 2**70, "x" * 2000, "\ud800", (), (1, (2, [3])), dt.date(2020, 1, 2), Decimal(1), b"a"]


def maker(r, depth=0):
    """Return a function that makes random values of one shape."""
    if depth == 2 or r.random() < 0.4:
        return r.choice(ATOMS[:3] if r.random() < 0.8 else ATOMS)
    parts = [maker(r, depth + 1) for _ in range(r.randint(1, 3))]
    return r.choice(
        [
            lambda r: tuple(part(r) for part in parts),
            lambda r: [part(r) for part in parts],
            lambda r: {f"it's {n}": part(r) for n, part in enumerate(parts)},
            lambda r: [parts[0](r) for _ in range(r.randrange(3))],
            lambda r: r.choice(parts)(r),
        ]
    )


def listed(key, values):
    yield key, list(values)


def test_random_pairs_are_the_same_in_columns():
    converted, examples = 0, int(os.environ.get("EXAMPLES", 15))
    for seed in range(examples):
        r = random.Random(seed)
        keys, values = maker(r, 1), maker(r)
        pairs = [(keys(r), values(r)) for _ in range(300)]
        for place in r.sample(range(100, 300), r.randrange(4)):
            pairs[place] = r.choice([(keys(r), r.choice(RARE)), (r.choice(RARE), values(r))])

        def mapper(_, number, pairs=pairs):
            yield from pairs[3 * number : 3 * number + 3]

        job = Job().map(mapper)
        job = r.choice([job, job.reduce(listed), job.fold(agg.count), job.fold(agg.sum)])
        converted += same(job, range(100))[CONVERTED] > 0
    assert converted > examples / 3


@pytest.mark.parametrize("width", [1, 9])
def test_large_nested_dicts_stay_rows(width):
    def mapper(_, n):
        yield n, {"user": {"id": n}, **{name: {"n": n} for name in "abcdefghi"[:width]}}

    assert bool(same(Job().map(mapper).reduce(listed), range(300))[CONVERTED]) == (width == 1)


def test_a_pair_is_taken_as_it_was_when_it_was_yielded():
    def mapper(_, count):
        row, inner = {"n": 0, "both": [0, "a"]}, []
        for row["n"] in range(count):
            row["both"][0] += 2
            inner[:] = range(row["n"] % 3)
            yield row["n"], (row, inner)

    pairs, tallies = outcome(Job().map(mapper), [200])
    assert tallies[CONVERTED]
    assert pairs[4:] == [
        repr((n, ({"n": n, "both": [2 * n + 2, "a"]}, list(range(n % 3))))) for n in range(200)
    ]


@pytest.mark.parametrize("bad", ["object(), 1", "(1, object()), 1", "'7', None", "'7', 'one'"])
def test_the_error_of_a_later_step_names_its_record(bad, load, text):
    module = load(f"""
        import sys

        def mapper(path, line):
            sys.getrecursionlimit()
            yield ({bad}) if line == "250" else (line, 1)
    """)
    (kind, message, _), _ = outcome(Job().map(module.mapper).fold(agg.sum), text(range(400)))
    assert kind == "error"
    assert ".txt:251" in message


@pytest.mark.parametrize("may_compile", [False, True])
@pytest.mark.parametrize(
    "pair",
    [
        "n, 1 if n < 60 else Decimal(1) if n != 250 else None",
        "0, Decimal(1) if n == 230 else 0.5 if n == 250 else 1",
        "0, 2**70 + n if n != 250 else None",
        "n if n < 60 else frozenset([n]) if n != 250 else frozenset([dir]), 1",
    ],
)
def test_an_error_names_its_record_after_other_odd_pairs(
    pair, may_compile, load, text, monkeypatch
):
    if may_compile:
        monkeypatch.setattr("daskmr.columnar.compiler.planning.compile_stages", compile_stages)
    module = load(f"""
        from decimal import Decimal

        dir = object()

        def mapper(path, line):
            n = int(line)
            yield {pair}
    """)
    (_, message, _), _ = outcome(Job().map(module.mapper).fold(agg.sum), text(range(400)))
    assert ".txt:251" in message


def test_the_keys_of_a_dict_keep_their_types():
    name = enum.StrEnum("Name", ["a"]).a

    def mapper(_, number):
        yield number, {"a" if number < 150 else name: 1}

    assert same(Job().map(mapper), range(200))[CONVERTED]


def test_few_keys_stay_in_the_combining_table():
    def mapper(_, number):
        yield number % 3, number

    assert not same(Job().map(mapper).fold(agg.sum), range(300))[CONVERTED]


RECORDS = """
    from collections import namedtuple
    from dataclasses import dataclass
    from decimal import Decimal

    class Point(namedtuple("Point", "x y")):
        __slots__ = ()

    @dataclass(frozen=True, order=True)
    class Sale:
        item: str
        parts: list

    class Plain:
        def __init__(self, **attributes):
            vars(self).update(attributes)

        def __repr__(self):
            return f"{type(self).__name__}({vars(self)})"

    class Other(Plain):
        pass

    MARKER = Plain(n=0, name="0")

    def plain(n, _):
        value = Plain(n=n, name=str(n))
        yield n % 150, value
        value.n = -n
        if n > 200:
            ring, members = Plain(n=n), {n}
            ring.name = ring
            shared = Plain(n=members, name=members), Plain(n=value, name=value)
            yield n % 150, [Other(**vars(value)), Plain(name="", n=n), MARKER, ring, *shared][n % 6]

    def nested(n, _):
        yield n % 150, (n, Plain(inner=Other(items=[n] * (n % 3)), point=Point(n, n)))

    def parents(n, _):
        parent = Plain(n=n, children=[])
        parent.children += [Other(parent=parent) for _ in range(1 + n % 2)]
        yield n % 150, parent

    def rows(n, _):
        row = {"n": n, "inner": [[]]}
        row["inner"][0] += [{"parent": row if n > 200 else None} for _ in range(1 + n % 2)]
        yield n % 150, (n, row)

    def own_rows(key, values):
        parents = [(row["inner"][0][0]["parent"], row if n > 200 else None) for n, row in values]
        yield key, all(found is expected for found, expected in parents)

    def own_children(key, values):
        yield key, all(child.parent is value for value in values for child in value.children)

    def sets(n, _):
        members = set(range(n % 4))
        yield n % 150, members
        members.add((n, 0.5))
        yield n % 150, [members, frozenset(members), (members, members)][n % 2 + (n == 299)]

    def described(key, values):
        for value in values:
            parts = [*vars(value).values()] if isinstance(value, Plain) else [*value]
            is_shared = len(parts) == 2 and not isinstance(parts[0], int) and parts[0] is parts[1]
            yield key, (value is MARKER, is_shared, "ring" if value in parts else repr(value))

    def united(key, values):
        total = values[0]
        for value in values:
            total |= value
        yield key, (len(total), len(values[0]))

    def point(n, _):
        yield n % 150, Point(n % 7, str(n))

    def mixed(n, _):
        yield n % 150, (n, [Point(n, n), Decimal(n).scaleb(-1), None, Sale("", [n])][n % 4])

    def same_and_more(key, values):
        yield key, (values[0], len(values), [type(value) is Point for value in values])

    def as_key(key, values):
        for value in values:
            if value:
                yield value, key
"""


@pytest.mark.parametrize("name", ["point", "mixed"])
def test_instances_travel_in_columns(name, load, monkeypatch):
    monkeypatch.undo()  # Compiled reducers must take these columns too.
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    monkeypatch.setattr("daskmr.runtime.loops.converting.SAMPLE_PAIRS", 30)
    module = load(RECORDS)
    job = Job().map(getattr(module, name))
    assert same(job.reduce(module.same_and_more), range(300))[CONVERTED]
    same(job.reduce(module.as_key).fold(agg.count), range(300))


@pytest.mark.parametrize("name", ["plain", "nested", "sets"])
def test_sets_and_plain_objects_travel_in_columns(name, load, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    monkeypatch.setattr("daskmr.runtime.loops.converting.SAMPLE_PAIRS", 30)
    module = load(RECORDS)
    job = Job().map(getattr(module, name))
    assert same(job.reduce(module.described), range(300))[CONVERTED]
    assert same(job.reduce(module.described), range(200))[CONVERTED]
    if name == "sets":
        assert same(job.reduce(module.united), range(200))[CONVERTED]


@pytest.mark.parametrize("names", [("parents", "own_children"), ("rows", "own_rows")])
def test_an_object_whose_parts_refer_to_it_stays_whole(names, load):
    module = load(RECORDS)
    mapper, reducer = (getattr(module, name) for name in names)
    result = Job().map(mapper).reduce(reducer).run(range(300), workers=1)
    assert result.to_dict() == dict.fromkeys(range(150), True)


@pytest.mark.parametrize("kind", [set, frozenset])
def test_a_set_has_one_order_on_both_paths(kind):
    def mapper(_, number):
        # These members collide, so their order changes each time that the set is made again.
        yield number % 150, kind([7, 15, 23, number])

    def first(key, values):
        yield key, values[0]

    job = Job().map(mapper)
    same(job, range(300))
    same(job.fold(agg.max), range(300))
    assert same(job.reduce(first).reduce(listed), range(300))[CONVERTED]
    same(job.reduce(first), range(300))
