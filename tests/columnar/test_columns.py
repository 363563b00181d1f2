"""Columns hold exactly the values that they were made of, whatever is done to them."""

import pickle
import random
from collections import OrderedDict, namedtuple
from itertools import combinations

import numpy as np
import pytest

from daskmr.columnar import Unsupported, columns
from daskmr.columnar.columns import Lists, Mixed, Objects, from_values
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.splitting import split
from tests.columnar.shapes import EXAMPLES, maker


def assert_holds(column, values):
    assert len(column) == len(values)
    assert repr(column.tolist()) == repr(values)


def test_columns_of_any_shape_keep_their_values():
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        makers = [maker(rng), maker(rng)]
        batches = [
            [make(rng) for _ in range(rng.choice([0, 1, 2, 9, 70]))]
            for make in rng.choices(makers, k=3)
        ]
        values = [value for batch in batches for value in batch]
        column = columns.stacked(list(map(from_values, batches)))
        assert_holds(column, values)
        assert_holds(from_values(values), values)
        rows = rng.choices(range(len(values)), k=len(values) // 2)
        column, values = column.take(np.array(rows, np.intp)), [values[row] for row in rows]
        for same in columns.compacted, columns.for_stream, lambda c: pickle.loads(pickle.dumps(c)):
            assert_holds(same(column), values)
        assert_holds(columns.merged(columns.variants(column)), values)
        assert_holds(columns.sliced(column, len(values) // 3, 40), values[len(values) // 3 : 40])
        assert columns.truth(column).tolist() == list(map(bool, values))
        assert columns.is_none(column).tolist() == [value is None for value in values]
        assert columns.equals(column, "a").tolist() == [value == "a" for value in values]
        assert columns.type_of(column) is object or set(map(type, values)) <= {
            columns.type_of(column)
        }


def cycle():
    items = []
    items += [items] * 1000
    return items


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        float("nan"),
        (1, float("nan")),
        "\ud800",
        b"bytes",
        {1},
        namedtuple("Point", "x")(1),
        OrderedDict(a=1),
        {type("Name", (str,), {})("a"): 1},
        np.float64(1),
        [[1]] * 2,
        [[1]] * 50,
        dict.fromkeys("ab", []),  # noqa: RUF024
        cycle(),
        [[[[[[[[1]]]]]]]],
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_a_column_would_change_is_refused(value):
    with pytest.raises(Unsupported):
        from_values([value])


def test_a_pickle_has_only_the_rows_own_data():
    lists = Lists.of_lengths(np.arange(100_000) % 100, np.full(1000, 100))
    assert len(pickle.dumps(lists.take(np.arange(10)))) < 2000
    assert columns.nbytes(columns.compacted(columns.sliced(lists, 0, 10))) < 10_000


def test_what_only_compiled_code_has_is_converted_for_a_stream():
    words = columns.for_stream(split(Text.of(["a b", ""])))
    assert (type(words), words.tolist()) == (Lists, [["a", "b"], []])
    assert type(columns.for_stream(Objects([1, "a"]))) is Mixed
    with pytest.raises(Unsupported):
        columns.for_stream(Objects([object()]))


def test_a_long_list_is_not_copied_for_every_row_that_shares_it():
    shared = Lists.of_lengths(np.arange(10**5), np.array([10**5])).take(np.zeros(10**5, np.intp))
    assert columns.nbytes(columns.stacked([shared, shared])) < 10**7
    with pytest.raises(Unsupported):
        columns.for_stream(shared)
    values = [list(range(10**4)), *[None] * 10**4]
    assert len(pickle.dumps(from_values(values))) < 10**5
    assert columns.compacted(from_values(values)).tolist() == values


def test_mixed_columns_are_cut_and_stacked_by_their_tags(monkeypatch):
    rows = [1, "a", (2, "b"), 3, 4, "c", (5, "d"), 6.5]
    parts = [rows, rows[::-1], rows[2:] + rows[:2]]
    mixed = list(map(from_values, parts))
    monkeypatch.setattr(Mixed, "_places", None)
    monkeypatch.setattr("daskmr.columnar.columns.stacking.merged", None)
    for start, stop in combinations(range(len(rows) + 1), 2):
        assert_holds(columns.sliced(mixed[0], start, stop), rows[start:stop])
    assert isinstance(columns.sliced(mixed[0], 3, 5), np.ndarray)
    assert_holds(columns.stacked(mixed), [row for part in parts for row in part])


def test_text_with_few_wide_characters_is_checked_as_python_decodes_it():
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        wide = rng.choice("é€😀").encode()
        cut, gap = rng.randrange(len(wide) + 1), b"x" * rng.choice([0, 0, 1, 8, 16])
        before, after = (b"y" * rng.randrange(20) for _ in range(2))
        data = "€".encode() + b" " * 200 + before + wide[:cut] + gap + wide[cut:] + after
        data = data[: len(data) - rng.randrange(2)]
        try:
            wanted = [data.decode()]
        except UnicodeDecodeError:
            wanted = None
            with pytest.raises(Unsupported, match="not UTF-8"):
                Text.lines(data)
        else:
            assert Text.lines(data).tolist() == wanted
        outcomes.add(wanted is None)
    assert outcomes == {True, False}
