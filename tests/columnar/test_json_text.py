"""Columns are spelled as ``json.dumps`` spells their rows."""

import json
import random

import numpy as np
import pytest

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import from_values
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.formatting import digits, glued
from daskmr.columnar.kernels.json_text import dumps
from tests.columnar.shapes import maker


@pytest.mark.parametrize("options", [{}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_any_column_has_the_json_of_its_rows(options):
    spelled = 0
    for seed in range(150):
        rng = random.Random(seed)
        make = maker(rng)
        rows = [make(rng) for _ in range(rng.choice([1, 5, 120]))]
        try:
            column = from_values(rows)
        except Unsupported:
            continue
        try:
            expected = [json.dumps(row, **options) for row in rows]
        except TypeError:
            with pytest.raises(Unsupported, match="no JSON form"):
                dumps(column, **options)
        else:
            assert dumps(column, **options).tolist() == expected
            spelled += 1
    assert spelled > 75


def test_every_character_is_escaped_as_by_json():
    for code in [*range(130), 0x2028, 0x1F600]:
        rows = ["a", chr(code)]
        for flag in True, False:
            expected = [json.dumps(row, ensure_ascii=flag) for row in rows]
            assert dumps(Text.of(rows), flag).tolist() == expected


def test_ints_of_every_length_have_their_digits():
    edges = [sign * 10**n + step for n in range(19) for sign in (1, -1) for step in (-1, 0)]
    for number in [*edges, 2**63 - 1, -(2**63)]:
        assert digits(np.array([number, 0])).tolist() == [str(number), "0"]


@pytest.mark.parametrize("width", [2, 3, 4, 8, 16, 24])
def test_numpy_copies_overlapping_rows_in_order(width):
    # `glued` and `as_lines` count on each row overwriting the excess of the one before. NumPy does
    # not promise that order. It has a loop for each of some widths, and works in blocks of 8,192.
    rows = [chr(97 + number % 26) * (number % (width + 1)) for number in range(20_000)]
    text = Text.of(rows)
    assert text.as_lines().decode() == "".join(f"{row}\n" for row in rows)
    assert glued([text]).buffer.data.decode() == "".join(rows)
    assert glued([text, text]).buffer.data.decode() == "".join(2 * row for row in rows)


def test_glued_rows_lie_end_to_end():
    rows = ["x" * size + "é"[: size % 2] for size in range(70)]
    text = glued([Text.of(rows), "\t", "", Text.of(rows[::-1]), "\n"])
    assert text.buffer.data.decode() == "".join(f"{a}\t{b}\n" for a, b in zip(rows, rows[::-1]))


def test_many_floats_are_spelled_as_by_json():
    rng = random.Random(0)
    rows = [rng.uniform(-1, 1) * 10.0 ** rng.randrange(-8, 20) for _ in range(3000)]
    rows += [0.0, -0.0, 5.0, 1e-4, 1e16, 1e16 - 2, 5e-324, *map(float, ["nan", "inf", "-inf"])]
    assert dumps(np.array(rows)).tolist() == list(map(json.dumps, rows))
