"""Parts of a partition. A task can stop between two records, and leave the rest to further tasks.

A partition's input is measured by *positions*, which rise from 0 and are the same whenever it is
read (see ``runtime/parts/gates.py``). A part is the input between two of them.
"""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import NamedTuple

#: Each partition owns two to this power of the numbers that put a stage's pairs in input order.
NUMBER_BITS = 40
#: A part takes this many numbers more than it needs, so that several tasks could do it again.
_SPARE_NUMBERS = 2**16


class Part(NamedTuple):
    """The input of one task: that of ``partition`` from ``start`` up to ``stop``, or to its end."""

    partition: int
    #: These lie between those of the parts before and after it. The first is the origin of its
    #: segments, and an operator that numbers its pairs counts up from that.
    numbers: range
    start: int = 0
    stop: int | None = None
    #: The size of the batches that the positions rest on, once a task has chosen it.
    batch_bytes: int = 0
    #: The pickled states of the random generators, if an earlier part has drawn from them.
    random_states: bytes = b""
    #: Whether its callbacks' variables need guards even though the stage has one partition.
    is_guarded: bool = False
    #: Whether the records just before it were slow.
    is_slow: bool = False
    #: Whether its task must do all of it, since a task has covered just this before.
    is_exact: bool = False

    @classmethod
    def whole(cls, partition: int) -> Part:
        """Return all of a partition."""
        return cls(partition, range(partition << NUMBER_BITS, partition + 1 << NUMBER_BITS))

    def covered(self, stop: int | None, batch_bytes: int, numbered: int) -> Part:
        """Return what a task has done of it, which ended at ``stop`` and ``numbered`` its pairs."""
        if self.is_exact and numbered <= len(self.numbers):
            return self
        spare = max(1, min(_SPARE_NUMBERS, (len(self.numbers) - numbered) // 2))
        numbers = range(self.numbers.start, self.numbers.start + numbered + spare)
        return self._replace(numbers=numbers, stop=stop, batch_bytes=batch_bytes, is_exact=True)


class Rest(NamedTuple):
    """What a task that stopped early knows of the input that it left."""

    #: About where that ends.
    end: int
    #: How many tasks it would repay.
    tasks: int = 1


class Stopping(NamedTuple):
    """When the tasks of a stage stop early."""

    #: After so many seconds of work.
    seconds: float = math.inf
    #: If their records take this many seconds each, and workers are idle.
    slow: float = math.inf
    #: Where ``write_idle`` says how many are.
    idle_file: str = ""


def write_idle(path: str, share: float) -> None:
    """Tell tasks what share of the workers is idle. It is the file's size, which is never torn."""
    with suppress(OSError):  # Without it, the job is only slower.
        if not share:
            os.remove(path)
            return
        with open(path, "ab") as file:
            file.truncate(math.ceil(1000 * share))


def read_idle(path: str) -> float:
    """Return the share that was last written."""
    with suppress(OSError):
        return os.path.getsize(path) / 1000
    return 0
