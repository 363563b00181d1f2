import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import math
import pathlib
import re
import typing
import uuid
from decimal import Decimal
from fractions import Fraction

import attrs
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskmr import Job, JobError, agg, from_pairs
from daskmr.core.equality import groupable
from daskmr.plan.steps import Aggregate
from daskmr.shuffle.hashing import plain_hashes, stable_hash
from tests import oracle


class Colour(enum.StrEnum):
    RED = "red"


class Suit(enum.Enum):
    CLUBS = 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    name: str


@dataclasses.dataclass
class Loose:
    names: list


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


Point = collections.namedtuple("Point", "x y")
NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)

SAME = [
    [1, 1.0, True, Decimal("1.00"), Fraction(1), np.int64(1), np.True_, 1 + 0j],
    [0.0, -0.0, 0],
    [2.5, np.float64(2.5), np.float32(2.5), Decimal("2.50")],
    [float("nan"), float("nan"), np.nan, Decimal("nan"), np.float32("nan")],
    [(float("nan"), "a"), (np.nan, "a")],
    ["red", Colour.RED, np.str_("red")],
    [None, None],
    [("a", None), ("a", None)],
    [Point(3, "y"), (3.0, "y")],
    [frozenset([0, 8]), frozenset([8, 0]), {0, 8}],
    [frozenset("abcdef"), frozenset("fedcba")],
    [NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=-13))), pd.Timestamp(NOON)],
    [dt.datetime(2020, 1, 1, 12), pd.Timestamp("2020-01-01 12:00")],
    [dt.date(2020, 1, 1), dt.date(2020, 1, 1)],
    [dt.timedelta(hours=1), pd.Timedelta(minutes=60)],
    [[3, "y"], [3.0, "y"]],
    [{"a": 1, "b": [2]}, {"b": [2.0], "a": True}, collections.OrderedDict(a=1, b=[2])],
    [b"xy", bytearray(b"xy")],
    [Suit.CLUBS, Suit.CLUBS],
    [Frozen("a"), Frozen("a")],
    [Loose(["a"]), Loose(["a"])],
    [Caseless("Word"), Caseless("wORD")],
    [pathlib.PurePosixPath("a/b"), pathlib.PurePosixPath("a", "b")],
    [uuid.UUID(int=5), uuid.UUID(int=5)],
    [int, int],
    [dt.time(12, tzinfo=dt.UTC), dt.time(13, tzinfo=dt.timezone(dt.timedelta(hours=1)))],
    [pd.Period("2020-01"), pd.Period("2020-01-31", "M")],
    [pd.Interval(0, 1), pd.Interval(0.0, 1.0)],
]


def collected(key, values):
    yield key, list(values)


def joined(key, values):
    yield key, [number for numbers in values for number in numbers]


@pytest.mark.parametrize(
    "job",
    [Job().reduce(joined), Job().combine(joined).reduce(joined), Job().fold(agg.sum)],
    ids=["reduce", "combine", "fold"],
)
def test_equal_keys_meet_and_others_do_not(job, where):
    pairs = [(keys[n], [group]) for n in range(8) for group, keys in enumerate(SAME) if keys[n:]]
    result = sorted(job.run(from_pairs(pairs), partitions=4, **where), key=lambda pair: pair[1])
    assert [values for _, values in result] == [[n] * len(keys) for n, keys in enumerate(SAME)]
    assert [type(key) for key, _ in result] == [type(keys[0]) for keys in SAME]


@given(oracle.keys, oracle.keys)
def test_grouping_and_routing_share_one_definition(a, b):
    same = oracle.identity(a) == oracle.identity(b)
    assert (len({groupable(a), groupable(b)}) == 1) == same
    if same:
        assert stable_hash(groupable(a)) == stable_hash(groupable(b))


@given(st.lists(st.tuples(st.text(), st.floats() | st.integers(), st.binary()), min_size=1))
def test_hashing_many_keys_agrees_with_hashing_one(rows):
    for keys in (rows, *zip(*rows)):
        assert plain_hashes(keys) in (None, [stable_hash(groupable(key)) for key in keys])


class Plain:
    pass


@pytest.mark.parametrize("job", [Job().reduce(collected), Job().fold(agg.count)], ids=repr)
def test_a_key_with_identity_alone_is_refused(job, where):
    with pytest.raises(JobError, match=r"equal only to itself.*make Plain a dataclass"):
        job.run(from_pairs([(("in a tuple", Plain()), 1)]), **where)


def test_an_array_as_a_key_is_refused():
    with pytest.raises(JobError, match=r"step 1 .* ndarray, which cannot be grouped; use a tuple"):
        Job().reduce(collected).run(from_pairs([(np.arange(2), 1)]), workers=1)


@pytest.mark.parametrize(
    "make",
    [lambda n: dt.time(0, n), lambda n: pd.Period(str(2000 + n)), lambda n: pd.Interval(n, 99)],
)
def test_time_keys_spread_over_tasks(make):
    assert len({stable_hash(groupable(make(n))) for n in range(50)}) == 50


class Blind(str):
    """Blind to case only among its own kind. With a plain string, Python asks that string."""

    def __eq__(self, other):
        return self.casefold() == other.casefold() if type(other) is Blind else NotImplemented

    def __hash__(self):
        return hash(self.casefold())


class Logged(str):
    def __eq__(self, other):
        return super().__eq__(other)

    def __hash__(self):
        return super().__hash__()


class Hour(int):
    def __eq__(self, other):
        return isinstance(other, int) and self % 12 == other % 12

    def __hash__(self):
        return self % 12


class Status(enum.Enum):
    OPEN = "open"

    def __eq__(self, other):
        return self.value == getattr(other, "value", other)

    def __hash__(self):
        return hash(self.value)


class Ticket(uuid.UUID):
    def __str__(self):
        return f"ticket {self.int}"


class ById(typing.NamedTuple):
    id: str
    note: str

    def __eq__(self, other):
        return self.id == other.id if isinstance(other, ById) else NotImplemented

    def __hash__(self):
        return hash(self.id)


class ByHash:
    """Equal to anything with its hash, which differs from one process to the next."""

    def __init__(self, name):
        self.name = name

    def __eq__(self, other):
        return hash(self) == hash(other)

    def __hash__(self):
        return hash((hash(self.name), 1))


@attrs.frozen
class Attributed:
    name: str = attrs.field(eq=str.lower)
    weight: float = 0.0
    note: str = attrs.field(default="", eq=False)


class Model(pydantic.BaseModel):
    names: list[str]
    weight: float = 0.0


class Struct(msgspec.Struct):
    name: str
    weight: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class Annotated(Frozen):
    note: str


OWN_EQUALITY = [
    [Caseless("Word"), "word", Caseless("WORD"), "word"],
    ["other", Caseless("Other"), Caseless("other")],
    [(Caseless("A"), "b"), ("a", Caseless("B")), ("a", "b")],
    [Blind("Blind"), Blind("blind"), Blind("BLIND")],
    [Blind("lower"), "lower"],
    [Logged("logged"), "logged"],
    [Hour(13), 1, Hour(25)],
    [Status.OPEN, "open"],
    [Ticket(int=5), uuid.UUID(int=5)],
    [ById("x", "one"), ById("x", "two"), ById("x", "three")],
    *([ByHash(name)] * 3 for name in "pqr"),
    [Attributed("Ann", math.nan, "one"), Attributed("ANN", float("nan"), "two")],
    [Attributed("Bo")],
    [Model(names=["a"], weight=math.nan), Model(names=["a"], weight=float("nan"))],
    [Model(names=["b"])],
    [Struct("a", math.nan), Struct("a", float("nan"))],
    [Struct("b")],
    [Annotated("a", "one"), Annotated("a", "two")],
]


@pytest.mark.parametrize("job", [Job().reduce(joined), Job().fold(agg.sum)], ids=["reduce", "fold"])
def test_keys_with_an_equality_of_their_own_meet_those_that_they_equal(job, where):
    groups = list(enumerate(OWN_EQUALITY))
    pairs = [(keys[n], [group]) for n in range(4) for group, keys in groups if keys[n:]]
    result = sorted(job.run(from_pairs(pairs), partitions=6, **where), key=lambda pair: pair[1])
    assert [values for _, values in result] == [[n] * len(keys) for n, keys in groups]
    assert [type(key) for key, _ in result] == [type(keys[0]) for keys in OWN_EQUALITY]


class Hidden(Caseless):
    __eq__ = Caseless.__eq__

    def __hash__(self):
        return self.upper().__hash__()


class Holder:
    def __init__(self, held):
        self.held = held

    def __eq__(self, other):
        return self.held is other.held

    def __hash__(self):
        return 0

    def method(self):
        pass


class Label:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == getattr(other, "text", other)

    def __hash__(self):
        return self.text.__hash__()


class Unequal(msgspec.Struct, eq=False):
    name: str


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        (Hidden("Word"), r"can equal a plain str, and its __hash__ does not show which"),
        (Label("word"), "is a Label, which can equal a plain str"),
        (Holder((Plain(),)), "not equal to a copy of itself"),
        (Holder(None).method, "not equal to a copy of itself"),
        (Unequal("a"), "not equal to a copy of itself"),
        (Attributed("a", Plain()), "equal only to itself"),
    ],
)
def test_a_key_that_could_not_meet_its_equals_is_refused(key, problem, where):
    with pytest.raises(JobError, match=problem):
        Job().map(lambda index, _: [(key, 1)]).fold(agg.count).run(range(2), **where)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Attributed(f"name {n}"),
        lambda n: Model(names=[f"name {n}"]),
        lambda n: pydantic.RootModel[int](n),
        lambda n: Struct("name", n),
        lambda n: Frozen(f"name {n}"),
        lambda n: Caseless(f"Name {n}"),
        lambda n: Ticket(int=n),
        lambda n: pathlib.Path(f"file {n}"),
        lambda n: ipaddress.ip_address(n),
        lambda n: ipaddress.ip_network((n << 8, 24)),
        lambda n: enum.Enum("Numbered", f"MEMBER_{n}")(1),
        lambda n: (None, n),
    ],
)
def test_the_keys_of_common_classes_spread_over_tasks(make):
    assert len({stable_hash(groupable(make(n))) for n in range(50)}) == 50


def test_attrs_keys_are_shared_out_and_come_in_one_order(where):
    job = Job().map(lambda index, n: [(Attributed(f"name {n % 300}"), 1)]).fold(agg.sum)
    result = job.run(range(600), partitions=3, **where)
    assert min(task.records_out for task in result.figures.stages[-1].tasks) > 60
    assert list(result) == list(job.run(range(600), workers=1))
    assert [count for _, count in result] == [2] * 300


class Event(msgspec.Struct, frozen=True, tag=True, rename="camel"):
    user_id: int
    parent: "Event | None" = None


class Click(Event, kw_only=True):
    tags: list[str] = []
    target: str


def test_a_struct_class_reaches_the_workers_with_its_fields(where):
    def decoded(index, line):
        yield msgspec.json.decode(line, type=Click), 1

    line = '{"type": "Click", "userId": 7, "parent": {"userId": 1}, "target": "a"}'
    result = Job().map(decoded).fold(agg.sum).run([line] * 4, partitions=2, **where)
    assert list(result) == [(Click(7, Event(1), target="a"), 4)]


@pytest.mark.parametrize(
    "rest", [lambda job: job.reduce(collected), lambda job: job.fold(agg.count)]
)
def test_the_error_for_a_bad_key_names_its_line(rest, tmp_path, where):
    def keyed(path, line):
        yield (Plain() if line == "bad" else line), 1

    def place(*lines):
        (tmp_path / "in.txt").write_text("\n".join(lines))
        with pytest.raises(JobError, match="equal only to itself") as failure:
            rest(Job().map(keyed)).run(tmp_path / "in.txt", partitions=1, **where)
        return re.search(r"failed (at|at or before) \S*in.txt:(\d+)", str(failure.value)).groups()

    assert place("good", "good", "bad") == ("at", "3")
    # A shuffle finds a rare bad key only once its batch is complete.
    is_fold = isinstance(rest(Job()).steps[0], Aggregate)
    assert place("good", "bad", "good") == (("at", "2") if is_fold else ("at or before", "3"))
