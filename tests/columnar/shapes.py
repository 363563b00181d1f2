"""Seeded Python values of every shape that a column can hold."""

import os
from collections import Counter
from datetime import date

EXAMPLES = int(os.environ.get("DASKMR_EXAMPLES", "150"))
SCALARS = [
    lambda r: r.randint(-3, 3),
    lambda r: r.choice([0, 200, -70000, 2**40, 2**63 - 1, -(2**63)]),
    lambda r: r.choice([0.0, -0.0, 0.1, 1.0, -2.5, 1e300, float("inf")]),
    lambda r: r.random() < 0.5,
    lambda r: r.choice(["", "a", "ab", "é", "a\nb", "a\0", "b" * 300, "abcdefghi", "abcdefghj"]),
    lambda r: None,
    lambda r: date(2020, 1, r.randint(1, 3)),
]


def maker(rng, depth=3):
    """Return a function that makes values of one random shape, or of a few."""
    if not depth or rng.random() < 0.3:
        return rng.choice(SCALARS)
    inner = [maker(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    kind = rng.choice([tuple, list])
    return rng.choice(
        [
            lambda r: kind(make(r) for make in inner),
            lambda r: kind(inner[0](r) for _ in range(r.randint(0, 3))),
            lambda r: {name: make(r) for name, make in zip("abc", inner)},
            lambda r: {name: inner[0](r) for name in r.sample("abcd", r.randint(0, 2))},
            lambda r: Counter(r.choices([1, 2, "x"], k=r.randint(0, 4))),
            lambda r: r.choice(inner)(r),
        ]
    )
