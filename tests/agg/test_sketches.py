"""The sketches are close, small, and the same however the values are split and wherever folded."""

import dataclasses
import datetime as dt
import math
import pickle
import random
import statistics
import uuid
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest

from daskmr import Job, JobError, PlanError, agg, from_pairs
from daskmr.columnar.aggregates import folds
from daskmr.core.equality import groupable
from tests.agg.test_fields import folded
from tests.columnar.test_folds import as_lists

SHARES = (0, 0.07, 0.5, 0.99, 1)
QUANTILES = agg.quantiles(*SHARES)


@dataclasses.dataclass
class Named:
    name: str


class CaseBlind(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


def at_once(fold, values):
    return fold.conclude([fold.summarise(values)])


@pytest.mark.parametrize("n", [8191, 8192, 30_000, 200_000])
@pytest.mark.parametrize(
    "make", [int, "user{}".format, (2**32).__mul__], ids=["int", "str", "wide"]
)
def test_approx_distinct_is_close_and_small(n, make):
    sketch = agg.approx_distinct.summarise(list(map(make, range(n))))
    assert agg.approx_distinct.conclude([sketch, sketch]) == pytest.approx(n, rel=0.02 * (n > 8191))
    assert len(sketch) <= 8192


def test_approx_distinct_counts_values_as_keys_are_grouped():
    noon = dt.datetime(2020, 1, 1, 12)
    values = [
        *[0, "", None, b"", (), [], {}, frozenset(), -1, -2, (-1, 0), (-2, 0), 2**61 - 1, "\ud800"],
        *[1, 1.0, True, Decimal(1), Fraction(1), np.int8(1), np.float32(1), 1 + 0j, 1j, -0.0],
        *[0.5, Decimal("0.5"), Fraction(1, 2), 0.1, Decimal("0.1"), Fraction(1, 10), 2**60],
        *[2**70, 2.0**70, 2**70 + 1, 10**400, math.inf, Decimal("inf"), -math.inf, 2**63, 2.0**63],
        *[math.nan, float("nan"), "a", np.str_("a"), b"a", ("a",), ["a"], {"a"}, frozenset("a")],
        *[{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": 2, "b": 1}, Named("a"), Named("a"), int],
        *[noon, pd.Timestamp(noon), noon.date(), dt.datetime(2020, 1, 1), noon.time()],
        *[noon.replace(tzinfo=dt.UTC), noon.replace(tzinfo=dt.UTC).astimezone(dt.timezone.max)],
        *[dt.timedelta(1), pd.Timedelta(days=1), uuid.UUID(int=1), PurePosixPath("a")],
    ]
    expected = len(set(map(groupable, values)))
    assert at_once(agg.approx_distinct, values) == expected
    assert (
        agg.approx_distinct.conclude([agg.approx_distinct.summarise([v]) for v in values])
        == expected
    )


@pytest.mark.parametrize("kind", [np.datetime64, np.timedelta64])
def test_approx_distinct_tells_nanoseconds_apart(kind):
    values = [kind(n, "ns") for n in range(-1500, 1500)] + [kind(1, "us"), kind(-1, "us")]
    assert at_once(agg.approx_distinct, values) == 3000


def test_approx_distinct_refuses_an_equality_that_it_cannot_know():
    with pytest.raises(JobError, match="cannot tell which values equal the CaseBlind"):
        folded(agg.approx_distinct, [CaseBlind("a")])


NUMBERS = [
    lambda rng: rng.lognormvariate(0, 4) * rng.choice([-1, 1, 1]),
    lambda rng: rng.randrange(-(2**62), 2**62) >> rng.randrange(63),
    lambda rng: rng.choice([0, -0.0, 1, 2.5, 129, True]),
]
EXTREMES = [0.0, 5e-324, -3e-310, 1.7e308, -1e300, math.inf, Decimal("1.5"), np.float32(3)]


@pytest.mark.parametrize("make", [*NUMBERS, lambda rng: rng.choice(EXTREMES)])
@pytest.mark.parametrize("n", [1, 2, 100, 3000])
def test_quantiles_are_within_one_percent(make, n):
    rng = random.Random(n)
    values = [make(rng) for _ in range(n)]
    in_order = sorted(map(float, values))
    exact = [in_order[max(0, math.ceil(Fraction(str(share)) * n) - 1)] for share in SHARES]
    found = at_once(QUANTILES, values)
    assert found == pytest.approx(exact, rel=0.01, abs=0)
    assert (found[0], found[-1]) == (exact[0], exact[-1])


def test_quantiles_keep_few_bins_and_small_ints_as_they_are():
    assert len(pickle.dumps(QUANTILES.summarise(range(100_000)))) < 10_000
    assert at_once(QUANTILES, range(1, 101)) == (1, 7, 50, 99, 100)


def test_quantiles_of_nan_or_of_text():
    for partitions in 1, 3:
        found = folded(QUANTILES, [1, math.nan, 2], workers=1, partitions=partitions)
        assert all(map(math.isnan, found))
    with pytest.raises(JobError, match="not str; convert it first"):
        folded(QUANTILES, ["12"])
    for shares in [], [50], [[0.5]], [math.nan]:
        with pytest.raises(PlanError, match="shares from 0 to 1"):
            agg.quantiles(*shares)


@pytest.mark.parametrize(
    ("fold", "make"),
    [
        *[(fold, make) for fold in (agg.approx_distinct, QUANTILES) for make in NUMBERS],
        (agg.approx_distinct, lambda rng: f"é{rng.randrange(7000)}"),
        (agg.approx_distinct, lambda rng: (rng.randrange(99), rng.choice(["a\n", None, 2.0, 2]))),
    ],
)
def test_neither_the_split_nor_the_path_changes_a_sketch(fold, make):
    rng = random.Random(0)
    values = [make(rng) for _ in range(16_000)]
    groups = [values[start:stop] for start, stop in pairwise([0, 1, 4, 300, 5000, 16_000])]
    parts = list(map(fold.summarise, groups))
    assert repr(folds.summarised(fold, as_lists(groups)).tolist()) == repr(parts)
    assert fold.merge_all([parts[4], fold.merge_all(parts[:4])]) == fold.summarise(values)
    groups = [parts[:1], parts[:3], parts]
    answers = list(map(fold.conclude, groups))
    assert repr(folds.concluded(fold, as_lists(groups)).tolist()) == repr(answers)


def test_sketches_are_the_same_wherever_they_run(where):
    values = [f"user{n % 9000}" for n in range(10_000)]
    folds = {"users": agg.approx_distinct, "sizes": QUANTILES.of(len)}
    expected = {
        "users": at_once(agg.approx_distinct, values),
        "sizes": at_once(QUANTILES, list(map(len, values))),
    }
    assert folded(folds, values, partitions=3, **where) == expected


@pytest.mark.parametrize(
    "values", [[1, 2, 4], [0.1] * 7, [1e9 + 0.5, 1e9 + 1], [Decimal(1), Decimal("2.5")]]
)
def test_stdev(values):
    found = folded(agg.stdev, values, workers=1, partitions=2)
    assert type(found) is type(statistics.stdev(values))
    assert float(found) == pytest.approx(float(statistics.stdev(values)))


def test_the_order_of_a_distinct_set_does_not_depend_on_the_split():
    # These ints compete for a few of a set's slots, so their order shows how it was filled.
    values = random.Random(0).choices(range(0, 64 * 40, 64), k=200)
    job = Job().fold(agg.distinct).map(lambda key, members: [(key, list(members))])
    source = from_pairs([("k", value) for value in values])
    for partitions in 1, 2, 7, 20:
        assert list(job.run(source, workers=1, partitions=partitions)) == [("k", list(set(values)))]
