"""Noticing a join that matched nothing because of what its keys are.

A file's keys are its path, and a list's are its indexes. A job may rightly join by those, so it is
refused only when no pair matched. That is known once the stage ends, before any output appears.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from daskmr.core.metrics import JobMetrics, Observer, StageMetrics
from daskmr.errors import JobError
from daskmr.io.sources.base import FileSource
from daskmr.io.sources.coerce import Input
from daskmr.io.sources.memory import Collection, Items
from daskmr.plan.steps import Join, Step

_NUMBERS = {"int", "float", "bool", "Decimal"}


def _has_paths(source: Input | None) -> bool:
    return isinstance(source, FileSource) and source.reader.noun != "pairs"


def _has_indexes(source: Input | None) -> bool:
    return isinstance(source, Items | Collection) and source.numbered


def _can_be_equal(left: set[str], right: set[str]) -> bool:
    return bool(left & right or (left & _NUMBERS and right & _NUMBERS))


def _refusal(source: Input | None, is_left: bool, can_be_equal: bool) -> str | None:
    """Say what is wrong with one side of a join that matched nothing, if it has no real keys."""
    if _has_paths(source):
        keyed = "Job().map(by_id).join(...)" if is_left else "join(Job().map(by_id).run(source))"
        return (
            f"no pair matched, because the keys of the {source} are the paths of the files. Give "
            f"the records keys first: {keyed}, where by_id(path, record) yields (key, record)"
        )
    if _has_indexes(source) and not can_be_equal:
        keyed = f"{'run' if is_left else 'join'}(from_pairs(items))"
        return (
            f"no pair matched, because the keys of {source} are its indexes: 0, 1, 2 and so on. "
            f"If its items are (key, value) pairs, write {keyed}; if not, give them keys with map"
        )
    return None


class JoinChecks(Observer):
    """Refuses a join by paths or indexes that matched nothing, and reports keys of unlike types."""

    def __init__(self, steps: Sequence[Step], source: Input) -> None:
        self._joins = [step for step in steps if isinstance(step, Join)]
        # After any other step, the keys on the left are no longer known to be the source's.
        self._left = {steps[0].number: source}
        self._lines: dict[int, str] = {}

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        for step in self._joins:
            reports = [t.join_keys[step.number] for t in stage.tasks if step.number in t.join_keys]
            unmatched = [report for report in reports if report is not None]
            if reports and len(unmatched) == len(reports):
                left, right = (set().union(*side) for side in zip(*unmatched))
                if left and right:
                    self._explain(step, left, right)

    def _explain(self, step: Join, left: set[str], right: set[str]) -> None:
        can_be_equal = _can_be_equal(left, right)
        for source, is_left in (step.other, False), (self._left.get(step.number), True):
            if problem := _refusal(source, is_left, can_be_equal):
                raise JobError(problem, step=step.number, role=step.role, function=step.name)
        if not can_be_equal:
            self._lines[step.number] = (
                f"daskmr: step {step.number} ({step}) matched no pair: its input has keys of type "
                f"{' and '.join(sorted(left))}, but the other source's are "
                f"{' and '.join(sorted(right))}"
            )

    def job_finished(self, job: JobMetrics) -> None:
        if not job.failure and sys.stderr is not None:
            for line in self._lines.values():
                print(line, file=sys.stderr)
