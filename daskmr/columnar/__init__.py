"""Batches as columns, with kernels that give Python's answer for a whole batch at once.

Read ``columns`` first, which has the types of column. ``comparing`` tells which rows are equal, and
their order. ``kernels`` does Python's operations, and ``compiler`` turns callbacks into calls of
those. ``shuffling`` groups, sorts and joins pairs, and ``aggregates`` folds them.

Importing this package is free. Its modules import NumPy, so only a task that needs them loads them.
"""

from contextvars import ContextVar
from math import inf
from typing import Any


class Unsupported(Exception):
    """Columns cannot give exactly what Python would, so the rows must decide."""


def require(condition: object, otherwise: str) -> None:
    """Raise ``Unsupported`` unless ``condition`` holds."""
    if not condition:
        raise Unsupported(otherwise)


class TooLarge(Unsupported):
    """Columns would take too much memory for this batch, though they might do a part of it."""


#: The task's budget while compiled code runs, which may make far more than it is given.
budget: ContextVar[float] = ContextVar("daskmr_columnar_budget", default=inf)


def most_items(ceiling: float = inf) -> float:
    """Return how many items a kernel may make. Each leads to entries in many arrays."""
    return min(ceiling, budget.get() / 256)


def most_bytes(ceiling: float = inf) -> float:
    """Return how many bytes a kernel may make. The next ones will copy them several times."""
    return min(ceiling, budget.get() / 8)


def require_at_most(amount: float, limit: float, otherwise: str) -> None:
    """Raise ``TooLarge`` if ``amount`` is over ``limit``."""
    if amount > limit:
        raise TooLarge(otherwise)


class BadRows(Unsupported):
    """Only some rows are unsupported, so the kernel can be asked again without them."""

    def __init__(self, reason: str, rows: Any, rest: Any = None) -> None:
        super().__init__(reason)
        #: An array of bools that is true for each such row.
        self.rows = rows
        #: The kernel's answer for the other rows, if it has that already.
        self.rest = rest


def require_rows(are_good: Any, otherwise: str) -> None:
    """Raise ``BadRows`` unless an array of bools, with one for each row, is true throughout."""
    if not are_good.all():
        raise BadRows(otherwise, ~are_good)


def only_if(are_good: Any, otherwise: str, answer: Any) -> Any:
    """Return the column ``answer``, or raise ``BadRows`` with those of its rows that are good."""
    if not are_good.all():
        raise BadRows(otherwise, ~are_good, answer.take(are_good.nonzero()[0]))
    return answer
