"""The observers of a run. Nothing that draws is loaded until there is something to draw."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskmr.core import metrics
from daskmr.core.context import running
from daskmr.core.metrics import JobMetrics, Observer, StageMetrics
from daskmr.errors import JobError
from daskmr.io.objects import Collection, Input, Items, inputs_in
from daskmr.monitor.wording import visible
from daskmr.options import Options
from daskmr.plan.steps import Join, Step, first_join

_SKIPPED_SHOWN = 10
_NUMBERS = {"int", "float", "bool", "Decimal"}
_NOTICES = {
    metrics.HEADERS_SKIPPED: (
        "left out {count:,} CSV row{s} that repeated the header; joined=False keeps such rows"
    ),
    metrics.HEADERS_KEPT: (
        "read {count:,} CSV row{s} equal to the header as data; pass joined=True to leave such"
        " rows out, or joined=False if they are data"
    ),
    metrics.TOTALS_KEPT: (
        "a CSV row labelled as a total was read as a record, so a sum may count its numbers twice"
    ),
    metrics.MARKED: (
        "marked {count:,} CSV cell{s} with a leading ', because a spreadsheet would evaluate the"
        " text as a formula; write_to(path, exact=True) marks none"
    ),
}


def observers_for(steps: Sequence[Step], source: Input, options: Options) -> list[Observer]:
    """Return the observers of a run."""
    observers: list[Observer] = [_Publisher(options.dashboard)]
    # A job inside a callback would draw over the bar of the job around it.
    by_default = options.progress is None and not options.trace and running.get() is None
    if sys.stderr is not None and (options.progress or (by_default and sys.stderr.isatty())):
        from daskmr.monitor.bars import Bars

        observers.append(Bars())
    return [*observers, _Notices(steps, source, options.front_end.quiet)]


class _Publisher(Observer):
    """Tells a cluster's scheduler of a job, for the dashboard's page."""

    def __init__(self, wants_page: bool) -> None:
        self._wants_page = wants_page
        self._client: Any = None
        #: A job that starts again keeps its address, which is the id of its first attempt.
        self._id = ""

    def cluster_joined(self, client: Any) -> None:
        # It goes on publishing if the job starts again in this process, or that would seem lost.
        is_new, self._client, self.live = client is not self._client, client, True
        if self._wants_page and is_new:
            from daskmr.monitor.publishing import ask_for_page

            ask_for_page(client)

    def job_progressed(self, job: JobMetrics) -> None:
        if self._client is not None:
            from daskmr.monitor.publishing import publish

            self._id = self._id or job.id
            if job.starts_again:
                job = JobMetrics(job.id, job.name, job.source, job.runner, [], job.started)
            publish(self._client, replace(job, id=self._id), is_private=not self._wants_page)

    job_finished = job_progressed


class _Notices(Observer):
    """Tells, once a job has succeeded, of data that it left out, changed or may have misread.

    It also refuses a join whose keys are a file's path or a list's indexes, if no pair matched.
    A job may rightly join by those, so this waits for the stage's end. No output has appeared yet.
    """

    def __init__(self, steps: Sequence[Step], source: Input, quiet: bool) -> None:
        self._steps = steps
        self._source = source
        self._quiet = quiet
        self._about_joins: dict[int, str] = {}

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        for step in self._steps:
            reports = [t.join_keys[step.number] for t in stage.tasks if step.number in t.join_keys]
            if isinstance(step, Join) and reports and all(reports):
                left, right = (set().union(*side) for side in zip(*filter(None, reports)))
                if left and right:
                    self._explain_no_match(step, left, right)

    def _explain_no_match(self, step: Join, left: set[str], right: set[str]) -> None:
        """``left`` and ``right`` name the types of the keys on each side."""
        can_be_equal = bool(left & right or (left & _NUMBERS and right & _NUMBERS))
        first = self._source if step is first_join(self._steps) else None
        for source, is_left in (step.other, False), (first, True):
            for part in inputs_in(source) if source else ():
                if problem := _lack_of_keys(part, is_left, can_be_equal):
                    raise JobError(problem, step=step.number, role=step.role, function=step.name)
        if not can_be_equal:
            self._about_joins[step.number] = (
                f"step {step.number} ({step}) matched no pair: its input has keys of type "
                f"{' and '.join(sorted(left))}, but the other source's are "
                f"{' and '.join(sorted(right))}"
            )

    def job_finished(self, job: JobMetrics) -> None:
        if job.failure or self._quiet or sys.stderr is None:
            return
        tasks = job.tasks()
        skipped = [record for task in tasks for record in task.rejected]
        lines = [f"skipped {record.place}: {record.error}" for record in skipped[:_SKIPPED_SHOWN]]
        if job.skipped() > len(lines):
            lines.append(f"skipped {job.skipped():,} records in all")
        for tally, notice in _NOTICES.items():
            if count := sum(task.tallies[tally] for task in tasks):
                lines.append(notice.format(count=count, s="s" * (count > 1)))
        for line in *lines, *self._about_joins.values():
            print(f"daskmr: {visible(line)}", file=sys.stderr)


def _lack_of_keys(source: Input, is_left: bool, can_be_equal: bool) -> str | None:
    """Say what is wrong with one side of a join that matched nothing, if it has no real keys."""
    from daskmr.io.readers import FileSource

    if isinstance(source, FileSource) and not source.has_keys():
        keyed = "Job().map(by_id).join(...)" if is_left else "join(Job().map(by_id).run(source))"
        return (
            f"no pair matched, because the keys of the {source} are the paths of the files. Give "
            f"the records keys first: {keyed}, where by_id(path, record) yields (key, record). "
            "The reader of a table also takes key="
        )
    if isinstance(source, Items | Collection) and source.numbered and not can_be_equal:
        keyed = f"{'run' if is_left else 'join'}(from_pairs(items))"
        return (
            f"no pair matched, because the keys of {source} are its indexes: 0, 1, 2 and so on. "
            f"If its items are (key, value) pairs, write {keyed}; if not, give them keys with map"
        )
    return None
