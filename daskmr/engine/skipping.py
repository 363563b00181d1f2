"""In the driver: holding a job to ``skip_errors``, and publishing its ``rejects``."""

from __future__ import annotations

from collections.abc import Sequence

from daskmr.core.metrics import FAILED_CALLS, JobMetrics, Rejected, StageMetrics, TaskMetrics
from daskmr.core.records import Sink
from daskmr.errors import JobError, PlanError
from daskmr.options import Options
from daskmr.plan.stages import Stage


class BadRecords:
    """The records that the tasks of one attempt at a job have set aside."""

    def __init__(self, options: Options, job: JobMetrics) -> None:
        self._allowed, self._job = options.skip_errors, job
        #: The output that ``rejects=`` names.
        self.sink: Sink | None = None
        if options.rejects is not None:
            from daskmr.io.rejects import rejects_sink

            if not options.skip_errors:
                raise PlanError(
                    "rejects= gets the records that skip_errors= sets aside, so say how many it "
                    "may, as in skip_errors=100, or skip_errors=0.01 for a share"
                )
            self.sink = rejects_sink(options.rejects, options.output)

    def task_finished(self, task: TaskMetrics) -> None:
        """Fail if ``task``, which the job's metrics include, has passed a limit that is a count."""
        if task.skipped and isinstance(self._allowed, int):
            before = self._job.skipped() - task.skipped
            if before + task.skipped > self._allowed:
                bad = task.rejected[min(self._allowed - before, len(task.rejected) - 1)]
                raise _error_for(bad, f"one more bad record than skip_errors={self._allowed}")

    def check_share(self, stages: Sequence[Stage]) -> None:
        """Fail if too large a share is bad. That is known once every source has been read."""
        skipped = self._job.skipped()
        if skipped and isinstance(self._allowed, float):
            total = self._total(stages)
            if total is not None and skipped / (total or 1) > self._allowed:
                first = next(task.rejected[0] for task in self._job.tasks() if task.skipped)
                remark = f"{skipped:,} of {total:,} records are bad, which is more than the share"
                raise _error_for(first, f"{remark} skip_errors={self._allowed}")

    def _total(self, stages: Sequence[Stage]) -> int | None:
        """Return how many records the job has, if every source has been read."""
        measured = zip(stages, self._job.stages)
        reading = [metrics for stage, metrics in measured if not stage.reader.reads]
        if not all(each.finished for each in reading):
            return None
        return sum(_records_read(task) for each in reading for task in each.tasks)

    def room(self, stages: Sequence[Stage]) -> tuple[int, float] | None:
        """Return the number of the last stage that has bad records, and how many it may have."""
        counts = [(each, sum(task.skipped for task in each.tasks)) for each in self._job.stages]
        if not (found := [(stage, skipped) for stage, skipped in counts if skipped]):
            return None
        stage, elsewhere = found[-1][0], sum(skipped for _, skipped in found[:-1])
        if _all_were_bad(stage):
            return stage.number, 0
        total = self._total(stages) if isinstance(self._allowed, float) else 1
        if total is None:
            return None
        return stage.number, max(0, round(self._allowed * total, 6) - elsewhere)

    def commit(self) -> None:
        """Publish the bad records of all stages, of which there may be none."""
        if self.sink is not None:
            self.sink.commit([[file for task in self._job.tasks() for file in task.rejects]])


def _records_read(task: TaskMetrics) -> int:
    """Count a task's records. ``records_in`` lacks those that could not be parsed."""
    return task.records_in + task.skipped - task.tallies[FAILED_CALLS]


def _error_for(bad: Rejected, remark: str) -> JobError:
    return JobError(f"{bad.error} ({remark})", place=bad.place, arguments=(None, bad.record))


def _all_were_bad(stage: StageMetrics) -> bool:
    failed_calls = sum(task.tallies[FAILED_CALLS] for task in stage.tasks)
    return not stage.total("records_out") and failed_calls >= stage.total("records_in")


def refuse_if_all_were_bad(stage: StageMetrics) -> None:
    """Fail if ``skip_errors`` has set aside all of a stage's input."""
    rejected = [record for task in stage.tasks for record in task.rejected]
    if rejected and _all_were_bad(stage):
        raise _error_for(rejected[0], "and no record is good, so skip_errors would leave nothing")
