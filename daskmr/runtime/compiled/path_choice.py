"""Whether a batch goes to compiled code or to the real function.

Compiled code is used until it fails or is measured to lose. After a batch has fallen back several
times in a row, batches are passed over untried, with exponential back-off. If a task's first few
all fall back, no more are tried.

Once compiled code has run for a while, Python is timed on a sample of a batch. The quicker path
then does the work, and the other gets a small share of the time, since the input may change.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from daskmr.columnar import Unsupported, require

_FIRST_TRIES = 3
_MOST_UNTRIED = 256
#: A task that has spent less than this in compiled code has too little to gain from a trial.
UNTIMED_SECONDS = 0.05
#: The share of a task's time that may go to trying the slower path.
_TRIAL_SHARE = 0.01
#: Python must be this many times as fast, so that noise decides nothing.
_MARGIN = 1.15
#: Python is timed on at most so many records, or this share of a batch.
SAMPLE_ROWS, SAMPLE_SHARE = 1000, 4
#: Where records cost much, a sample is only what compiled code does in about this time.
_SAMPLE_SECONDS = 0.002
#: Python takes at least this for a unit of work, and for each turn of a loop within it. Compiled
#: code that is quicker cannot lose, so Python is then not worth timing.
_LEAST_PYTHON_SECONDS, _LEAST_TURN_SECONDS = 150e-9, 50e-9
#: Each timing counts this much less than the one after it.
_DECAY = 0.7
#: Paths are timed by their CPU time. Windows counts that in ticks, which are longer than a sample.
clock = time.perf_counter if sys.platform == "win32" else time.thread_time


@contextmanager
def unsupported_on_error() -> Iterator[None]:
    """Turn any failure into ``Unsupported``, since the real functions can still give the answer."""
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        raise Unsupported(f"an unexpected {type(error).__name__}") from error


class Timings:
    """What one path costs. Its first batch is left out, since that imports and prepares things."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._seconds = self._size = 0.0

    def note(self, seconds: float, size: int) -> None:
        if self.spent and size:
            self._seconds = _DECAY * self._seconds + seconds
            self._size = _DECAY * self._size + size
        self.spent += seconds

    @property
    def cost(self) -> float:
        """The seconds for each unit of work, or NaN if that is not known yet."""
        return self._seconds / self._size if self._size else math.nan


class PathChoice:
    """Decides for one operator, usually in one task."""

    def __init__(self) -> None:
        self.compiled, self.python = Timings(), Timings()
        #: Whether the last batch that was tried did not fall back.
        self.is_going_well = False
        #: Why a batch last fell back.
        self.reason = ""
        #: How many turns the longest loop made for each unit of work, in the last batch.
        self.turns = 0.0
        self._has_succeeded = False
        self._failures = 0
        self._untried = 0.0

    def succeeded(self) -> None:
        self.is_going_well = self._has_succeeded = True
        self._failures = 0

    def failed(self, reason: str) -> None:
        self.is_going_well, self.reason = False, reason
        self._failures += 1
        is_hopeless = self._failures >= _FIRST_TRIES and not self._has_succeeded
        self._untried = math.inf if is_hopeless else min(2**self._failures // 8, _MOST_UNTRIED)

    def backs_off(self) -> bool:
        """Tell whether the next batch is passed over because of earlier failures."""
        self._untried -= 1
        return self._untried >= 0

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Do the block's batch in columns, and note how that went. Or raise ``Unsupported``."""
        require(not self.backs_off(), self.reason)
        try:
            with unsupported_on_error():
                yield
        except Unsupported as error:
            self.failed(str(error))
            raise
        self.succeeded()

    def is_beaten(self) -> bool:
        """Tell whether Python has been measured to be quicker."""
        return _MARGIN * self.python.cost < self.compiled.cost

    def steps_aside(self) -> bool:
        """Tell whether Python should do the next batch because it is quicker."""
        return self.is_beaten() and not self._is_due(self.compiled, self.python)

    def wants_sample(self, outlay: float = 0) -> bool:
        """Tell whether Python should be timed on the next batch, at ``outlay`` further seconds."""
        may_lose = self.compiled.cost > _LEAST_PYTHON_SECONDS + self.turns * _LEAST_TURN_SECONDS
        if not may_lose or self.compiled.spent < UNTIMED_SECONDS:
            return False
        return math.isnan(self.python.cost) or self._is_due(self.python, self.compiled, outlay)

    def sample_size(self) -> int:
        """Return the units of work on which to time Python, once a sample is wanted."""
        return max(SAMPLE_ROWS // 32, min(SAMPLE_ROWS, int(_SAMPLE_SECONDS / self.compiled.cost)))

    def _is_due(self, slower: Timings, quicker: Timings, outlay: float = 0) -> bool:
        return slower.spent + outlay < _TRIAL_SHARE * quicker.spent
