import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskmr import Job, JobError, agg, from_pairs
from daskmr.kernels.keys import groupable, plain_hashes, stable_hash
from tests.engine import oracle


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
