"""``agg.approx_distinct``: counting distinct values in at most 64 kB for each key.

A sketch starts as the set of the values' fingerprints, which gives the exact count. Once that would
take as much room, it becomes a HyperLogLog. Each fingerprint is scrambled. Its first 16 bits then
choose a register, which keeps the longest run of zeros that the other bits have started with. Long
runs are rare, so the registers tell how many there were, with a standard error of 0.4%.

Both forms depend only on the set of the values, so the answer is the same under any split.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from daskmr.agg import Aggregator
from daskmr.agg.fingerprints import fingerprints

_RUN_BITS = 48
_REGISTERS = 2 ** (64 - _RUN_BITS)
#: The registers, a byte each, make this many 64-bit words. A set has fewer fingerprints.
WORDS = _REGISTERS // 8
_CHUNK = 2**15


def registers_of(numbers: Any) -> Any:
    """Return an array of the registers for some fingerprints."""
    import numpy as np

    # This is the last step of SplitMix64, in which every bit affects every other.
    mixed = np.array(numbers, np.int64).view(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    _, lengths = np.frexp((mixed & np.uint64(2**_RUN_BITS - 1)).astype(np.float64))
    registers, places = np.zeros(_REGISTERS, np.uint8), (mixed >> np.uint64(_RUN_BITS)).view("i8")
    np.maximum.at(registers, places, (_RUN_BITS + 1 - lengths).astype(np.uint8))
    return registers


def _estimate(registers: Any) -> int:
    """Use Otmar Ertl's improved raw estimator, which needs no table of corrections."""
    import numpy as np

    empty, *counts = np.bincount(registers).tolist()
    total = math.fsum(count / 2**run for run, count in enumerate(counts, 1))
    # The registers that are still empty add a series, whose terms soon vanish.
    share = empty / _REGISTERS
    total += _REGISTERS * (share + math.fsum(share**2**k * 2 ** (k - 1) for k in range(1, 20)))
    estimate: float = _REGISTERS**2 / (2 * math.log(2) * total)
    return round(estimate)


class _Sketch:
    """A sketch that is being filled. ``found`` has the fingerprints that no register has yet."""

    def __init__(self) -> None:
        self.found: set[int] = set()
        self.registers: Any = None

    def add(self, numbers: Sequence[int]) -> None:
        self.found.update(numbers)
        if len(self.found) >= WORDS:
            self._settle()

    def merge(self, accumulators: Collection[list[int]]) -> _Sketch:
        for accumulator in accumulators:
            if len(accumulator) < WORDS:
                self.add(accumulator)
            else:
                import numpy as np

                self._raise_to(np.array(accumulator, "<i8").view(np.uint8))
        return self

    def _raise_to(self, registers: Any) -> None:
        self.registers = registers if self.registers is None else registers.clip(self.registers)

    def _settle(self) -> None:
        self._raise_to(registers_of(list(self.found)))
        self.found.clear()

    def accumulator(self) -> list[int]:
        if self.registers is None:
            return sorted(self.found)
        self._settle()
        return list(self.registers.view("<i8").tolist())

    def count(self) -> int:
        if self.registers is None:
            return len(self.found)
        self._settle()
        return max(WORDS, _estimate(self.registers))


class ApproxDistinct(Aggregator):
    """The number of distinct values: exactly if it is under 8,192, and otherwise within 2%.

    Its accumulator is a list of ints: the sorted fingerprints, or the registers as ``WORDS`` words.
    """

    name = "approx_distinct"

    def summarise(self, values: Collection[Any]) -> list[int]:
        sketch, rest = _Sketch(), iter(values)
        while some := list(islice(rest, _CHUNK)):
            sketch.add(fingerprints(some))
        return sketch.accumulator()

    def conclude(self, accumulators: Collection[list[int]]) -> int:
        return _Sketch().merge(accumulators).count()

    def merge_all(self, accumulators: Collection[list[int]]) -> list[int]:
        return _Sketch().merge(accumulators).accumulator()

    def of_nothing(self) -> int:
        return 0


approx_distinct = ApproxDistinct()
