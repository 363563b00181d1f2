"""Random pairs of many shapes, and a source that holds them as stored columns."""

import datetime
import math

from daskmr.columnar.columns import from_values
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.shuffling.storing import put_columns, row_weights
from daskmr.io.objects import Blocks
from daskmr.memory.blocks import Store

PLAIN = ["", "a", "word", "é", "null", "key", "value", "x" * 70, "a b"]
AWKWARD = ["a\tb", "a\nb", "\r", "\\", 'say "x"', "a,b", "=1+1", "-5", " @x", "\u2003=x", "\0", "-"]
FLOATS = [0.0, -0.0, 1.5, -2.25, 1 / 3, 1e-4, 1e15, 123456.789]
ODD_FLOATS = [1e16, 1e-5, 5e-324, 1.7e308, math.inf, -math.inf]
INTS = [0, 1, -1, 9999, 10000, -(2**63), 2**63 - 1]


def maker(rng, depth=2):
    """Return a function that makes values of one random shape."""
    kind = rng.randrange(14 if depth else 8)
    if kind < 8:
        days = [datetime.date(2020, 1, n) for n in (1, 2)]
        pools = PLAIN, PLAIN + AWKWARD, INTS, FLOATS, FLOATS + ODD_FLOATS, [True, False], [None]
        pool = [*pools, days][kind]
        return lambda: rng.choice(pool)
    one, other = maker(rng, depth - 1), maker(rng, depth - 1)
    return [
        lambda: (one(), other()),
        lambda: [one() for _ in range(rng.randrange(4))],
        lambda: {"key": one(), "=é": other()},
        lambda: one() if rng.random() < 0.7 else None,
        lambda: one() if rng.random() < 0.5 else other(),
        lambda: {rng.choice(PLAIN): one() for _ in range(rng.randrange(3))},
    ][kind - 8]


def stored(*batches, in_columns=lambda number: True):
    """Return a source with a block for each list of pairs."""
    store, blocks = Store(None), []
    for number, batch in enumerate(filter(None, batches)):
        if in_columns(number):
            pairs = Columns(*map(from_values, zip(*batch)))
            blocks.append(put_columns(store, pairs, int(row_weights(pairs).sum())))
        else:
            blocks.append(store.put(batch))
    return Blocks(blocks, None)


def as_rows(*batches):
    return stored(*batches, in_columns=lambda number: False)
