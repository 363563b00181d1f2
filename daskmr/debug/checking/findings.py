"""Two answers that should be one: finding the smallest input that shows them, and telling of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from daskmr.core.records import Pair
from daskmr.debug.checking.sameness import Shape, same, shape_of
from daskmr.errors import CheckError, JobError, shorten
from daskmr.plan.steps import Step

_SHRINKING_SECONDS = 5


class Answer:
    """The pairs that ``run`` gives, or its failure, and the way in which it was run."""

    def __init__(self, how: str, run: Callable[[], list[Pair]]) -> None:
        self.how = how
        self.pairs: list[Pair] = []
        self.failure: str | None = None
        try:
            self.pairs = run()
        except JobError as error:
            self.failure = f"a failure in step {error.step} ({error.role}): {error.problem}"

    @cached_property
    def shapes(self) -> list[Shape]:
        """The pairs, ready to be compared."""
        return list(map(shape_of, self.pairs))

    def agrees_with(self, other: Answer, scale: float = 0.0) -> bool:
        """Tell whether both fail, or have the same pairs but for order and rounding."""
        if self.failure or other.failure:
            return bool(self.failure and other.failure)
        return same(self.shapes, other.shapes, scale)

    def __str__(self) -> str:
        return f"{self.how}: {self.failure or _listed(self.pairs)}"


class Contrast(NamedTuple):
    """Two answers for the same input, which differ."""

    one: Answer
    other: Answer
    #: The part of the input that gave them, if that was not all of it.
    part: list[Pair] | None = None


#: Tries some input of a step in several ways, and returns two answers if they differ.
Probe = Callable[[list[Pair]], Contrast | None]


class Fault(NamedTuple):
    """A kind of mistake: what the step does, and what to do about it."""

    problem: str
    advice: str


def _listed(pairs: list[Pair]) -> str:
    shown = [*map(shorten, pairs[:8]), *[f"and {len(pairs) - 8:,} more"] * (len(pairs) > 8)]
    return ", ".join(shown) or "nothing"


def smallest(probe: Probe, pairs: list[Pair], found: Contrast) -> tuple[list[Pair], Contrast]:
    """Drop ever smaller runs of ``pairs``, for as long as ``probe`` still finds a contrast."""
    pairs = found.part or pairs
    deadline, width = time.monotonic() + _SHRINKING_SECONDS, len(pairs) // 2
    while width:
        start, before = 0, len(pairs)
        while start < len(pairs) > 1 and time.monotonic() < deadline:
            fewer = pairs[:start] + pairs[start + width :]
            if fewer and (contrast := probe(fewer)):
                pairs, found = contrast.part or fewer, contrast
            else:
                start += width
        width = min(width // 2, len(pairs) // 2) or int(len(pairs) < before)
    return pairs, found


def finding(step: Step, fault: Fault, arguments: list[Pair], contrast: Contrast) -> CheckError:
    """Return the error that shows ``contrast`` on the ``arguments`` of ``step``."""
    lines = [
        f"step {step.number} ({step.role} {step.name!r}) {fault.problem}",
        f"  given: {_listed(arguments)}",
        f"  {contrast.one}",
        f"  {contrast.other}",
        fault.advice,
    ]
    return CheckError("\n".join(lines))
