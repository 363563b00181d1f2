"""Giving one value to several pairs, as a join does, so that none sees another's changes."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

from daskmr.errors import JobError, shorten
from daskmr.memory.blocks import encode
from daskmr.memory.copying import Copier
from daskmr.plan.steps import Step
from daskmr.runtime.calls import failure

_LARGE_BYTES = 16 * 1024
_MOST_LENT_BYTES = 16 * 2**20


@dataclass
class _Loan:
    key: Any
    value: Any
    weight: int
    #: None until the value itself is given out.
    checksum: int | None = None


class Lender:
    """Gives each pair a copy of a small value.

    A large one, such as a table that every record is joined with, would take too long to copy each
    time. So its pairs share it, from the second on, and it is an error if they change it.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        #: The large values by their ``id``, the most recently lent last, and their weight.
        self._loans: dict[int, _Loan] = {}
        self._weight = 0

    def lend(self, key: Any, value: Any) -> Any:
        """Return ``value``, or a copy of it, for one more pair that has ``key``."""
        if loan := self._loans.pop(id(value), None):
            self._loans[id(value)] = loan
            if loan.checksum is None:
                loan.checksum = _checksum(value)
            return value
        copier = Copier()
        copy = copier.copy(value)
        if copy is not value and copier.weight > _LARGE_BYTES:
            # The latest loan stays, since it may be the other half of the pair in hand.
            while self._weight > _MOST_LENT_BYTES and len(self._loans) > 1:
                self._end_oldest_loan()
            self._loans[id(value)] = _Loan(key, value, copier.weight)
            self._weight += copier.weight
        return copy

    def finish(self) -> None:
        """Make sure that no shared value has changed."""
        while self._loans:
            self._end_oldest_loan()

    def _end_oldest_loan(self) -> None:
        loan = self._loans.pop(next(iter(self._loans)))
        self._weight -= loan.weight
        if loan.checksum is not None and loan.checksum != _checksum(loan.value):
            problem = (
                f"a later step changed a value of the key {shorten(loan.key)}, which is large and "
                "is joined to several pairs; make that step change a copy of it"
            )
            raise failure(self._step, JobError(problem))


def _checksum(value: Any) -> int:
    return zlib.crc32(encode([value]))
