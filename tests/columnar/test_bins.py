"""A loop that adds to the items of a list leaves just what Python would."""

import random

import numpy as np
import pytest

from daskmr.columnar.columns import as_lists, from_values
from daskmr.columnar.compiler import calling
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.columnar.kernels.containers import bins

STARTS = [
    "[0] * 9",
    "[0.0] * 9",
    "[-0.0, 0.1, 2.0] * 3",
    "[0] * 100",
    "[3, 1, 4] * 3",
]
BODIES = [
    "h[v] += 1",
    "h[-v] += v / 7",
    "if v % 2: h[v // 2] += v > 4",
    "h[0] += 1; h[v] += 0.1 if v % 3 else v",
    "for w in range(v): h[w] += v",
    "if v == 7 and key: break\n        h[v] += key",
]
ENDINGS = ["h", "h[1], len(h)", "h[:3]"]


def compare(load, start, body, ending, rng):
    """Check a reducer against Python, and return how many of its groups it refused."""
    reducer = load(
        f"def reducer(key, values):\n    h = {start}\n    for v in values:\n        {body}\n"
        f"    yield key, ({ending})\n"
    ).reducer
    groups = [[rng.randrange(9) for _ in range(rng.randint(1, 12))] for _ in range(30)]
    outcome = Evaluator(translate([reducer], Library(), list)).run(
        lambda: np.arange(len(groups)), as_lists(from_values(groups))
    )
    kept = (one for one in enumerate(groups) if one[0] not in outcome.refused)
    expected = [pair for key, values in kept for pair in reducer(key, values)]
    assert repr(list(zip(*(one.tolist() for one in outcome.pairs)))) == repr(expected)
    return len(outcome.refused)


@pytest.mark.parametrize("body", BODIES)
def test_a_kernel_makes_the_additions(load, body, monkeypatch):
    calls, kernel, rng = [], bins.added_up, random.Random(body)
    monkeypatch.setattr(bins, "added_up", lambda *operands: calls.append(1) or kernel(*operands))
    monkeypatch.delattr(calling, "by_python")
    for start in STARTS:
        assert not compare(load, start, body, rng.choice(ENDINGS), rng)
    assert len(calls) == len(STARTS)


@pytest.mark.parametrize(
    ("body", "may_fail"),
    [
        ("h[v] += 2**58 + v", False),
        ("h[v > 3] += 1", False),
        ("if v > 99: h[v] += 1", False),
        ("h[v] += h[v - 1] + 1", False),
        ("h[v + 1] += 1", True),
        ("h[v] += 1 if v else None", True),
        ("h[v if v else 0.0] += 1", True),
    ],
)
def test_unusual_additions(load, body, may_fail):
    for ending in "h", "0":
        assert bool(compare(load, "[0] * 9", body, ending, random.Random(0))) == may_fail
