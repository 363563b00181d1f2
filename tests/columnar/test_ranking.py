"""Columns sort as Python sorts their rows."""

import random
from datetime import date

import numpy as np
import pytest

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import as_words, from_values
from daskmr.columnar.comparing import ranking
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.comparing.ranking import ranks, sort_order
from daskmr.columnar.shuffling.ordering import candidates
from tests.columnar.shapes import EXAMPLES, SCALARS

SORTABLE = [
    *SCALARS[:5],
    lambda r: r.random(),
    lambda r: 1 + r.randint(0, 50) * 2.0**-52 if r.random() < 0.9 else -1e9,
    lambda r: r.choice([1, 1.0, True, 0, -0.0, 2.5]),
    lambda r: date(2020, 1, r.randint(1, 9)),
    lambda r: "prefix/" * r.randint(0, 3) + "".join(r.choices("ab\0é", k=r.randint(0, 9))),
    lambda r: "x" * 290 + r.choice("abc"),
]


def sortable(rng):
    first, second = rng.choices(SORTABLE, k=2)
    return rng.choice(
        [
            first,
            first,
            lambda r: (first(r), second(r)),
            lambda r: [(first(r),) for _ in range(r.randint(0, 3))],
            lambda r: (r.random(), r.choice([None, "a"])),
        ]
    )


def test_rows_sort_and_rank_as_in_python():
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        make, reverse = sortable(rng), rng.random() < 0.5
        lengths = rng.choices([0, 1, 2, 7, 150], k=rng.randint(1, 4))
        values = [make(rng) for _ in range(sum(lengths))]
        column, expected = from_values(values), []
        for length in lengths:
            rows = range(len(expected), len(expected) + length)
            expected += sorted(rows, key=values.__getitem__, reverse=reverse)
        assert sort_order(column, reverse, np.array(lengths)).tolist() == expected
        found = ranks(column).tolist()
        order = sorted(range(len(values)), key=values.__getitem__)
        steps = [values[a] != values[b] for a, b in zip(order[:1] + order, order)]
        assert [found[row] for row in order] == np.cumsum(steps).tolist()


@pytest.mark.parametrize("reverse", [False, True])
def test_stretches_of_equal_rows_are_sorted_as_one(reverse):
    rng = random.Random(0)
    values = [v for _ in range(600) for v in [(str(rng.randrange(99)), 0.5)] * rng.randint(1, 15)]
    column = as_words(from_values(values))
    assert ranking._has_long_stretches(column)
    expected = sorted(range(len(values)), key=values.__getitem__, reverse=reverse)
    assert sort_order(column, reverse).tolist() == expected
    assert ranks(column).tolist() == list(map(sorted(set(values)).index, values))


@pytest.mark.parametrize(
    "values",
    [[1, "a"], [1, None], [1.0, float("nan")], [(1, 2), [1, 2]], [{}, {}], [2**53 + 1, 0.5]],
)
def test_rows_without_a_sure_order_are_refused(values):
    with pytest.raises(Unsupported):
        sort_order(from_values(values, fresh=True))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("kept_bits", "start"), [(64, "GET /a/long/path/"), (3, "/page/")])
def test_long_strings_that_repeat_are_sorted_once(reverse, kept_bits, start, monkeypatch):
    """They are brought together by their hashes, which may collide."""
    together, mixed, calls = ranking._alike_together, ranking.mixed, []
    kept = np.uint64(2**64 - 2 ** (64 - kept_bits))
    monkeypatch.setattr(ranking, "mixed", lambda rows: mixed(rows) & kept)
    monkeypatch.setattr(ranking, "_alike_together", lambda one: calls.append(1) or together(one))
    rng = random.Random(0)
    rows = [f"{start}é{rng.randrange(900)}" for _ in range(17_000)]
    order = ranking.Sorted(as_words(from_values(rows)), reverse)
    assert order.rows.tolist() == sorted(range(len(rows)), key=rows.__getitem__, reverse=reverse)
    assert order.is_first.sum() == len(set(rows))
    assert len(calls) == 1


def test_strings_of_any_size_are_numbered():
    rng, numbers, known = random.Random(0), KeyNumbers(), {}
    for _ in range(3):
        sizes = rng.choices([0, 7, 20, 63, 64, 100, 127, 128, 255, 256, 300], k=500)
        rows = [("x" * rng.randint(0, size) + "a").ljust(size, "x") for size in sizes]
        for row, number in zip(rows, numbers.number(from_values(rows)).tolist()):
            assert known.setdefault(row, number) == number
    assert sorted(known.values()) == list(range(numbers.count))


def test_tuples_keep_their_numbers_as_their_fields_get_more_values():
    for rng in map(random.Random, range(12)):
        numbers, known = KeyNumbers(), {}
        for _ in range(12):
            limits = rng.choices([1, 2, 5, 40, 3000], k=rng.randint(1, 4))
            rows = [tuple(map(rng.randrange, limits)) for _ in range(rng.choice([3, 200]))]
            # Small ints share the numbers, and must not be taken for tuples.
            column = from_values(rows := [*rows, *range(rng.choice([0, 9]))])
            assert numbers.number(column, add=False).tolist() == [known.get(r, -1) for r in rows]
            for row, number in zip(rows, numbers.number(column).tolist()):
                assert known.setdefault(row, number) == number
        assert sorted(known.values()) == list(range(numbers.count))


def test_top_drops_no_rows_that_python_would_fail_to_compare():
    winners = [(5, "b"), (7, "d"), (6, "c")]
    assert candidates(from_values([(1, "a"), (2, None), *winners]), 2).tolist() == [3, 4]
    with pytest.raises(Unsupported):
        candidates(from_values([(1, "a"), (1, None), *winners]), 2)
