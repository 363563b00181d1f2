"""The cells of many dicts, lists or tuples at once are those that each has by itself."""

import enum
import math
import random
from datetime import date

import pytest

from daskmr.io.writers import cell, json_cells


class Color(enum.StrEnum):
    RED = "red"


def test_plain_values_are_spelled_together():
    rng = random.Random(0)
    floats = [rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 16) for _ in range(500)]
    characters = "".join(map(chr, [*range(256), 0x2028, 0x1F600]))
    values = [{}, [], (), {characters: (characters, None, True, 2**70, -0.0, 1e-4)}, floats]
    assert json_cells(values) == list(map(cell, values))
    for odd in 1e16, 9.9e-5, math.inf, math.nan:
        assert json_cells(more := [*values, {"a": [odd]}]) == list(map(cell, more))


@pytest.mark.parametrize(
    "odd", [{1, 2}, {1: 1, "1": 2}, {Color.RED: 1}, date(2024, 1, 1), b"a", "\ud800", object()]
)
def test_any_other_value_is_left_to_be_spelled_alone(odd):
    assert json_cells([[1], {"a": [odd]}]) is None


def test_a_value_that_contains_itself_is_left_too():
    (loop := []).append(loop)
    assert json_cells([loop]) is None
    assert json_cells([[1], "text"]) is None
