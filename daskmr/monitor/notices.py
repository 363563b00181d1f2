"""Lines on stderr about data that a job changed, or that it may have misunderstood."""

from __future__ import annotations

import sys

from daskmr.core.metrics import (
    HEADERS_KEPT,
    HEADERS_SKIPPED,
    MARKED,
    TOTALS_KEPT,
    JobMetrics,
    Observer,
)
from daskmr.monitor.wording import visible

_NOTICES = {
    HEADERS_SKIPPED: (
        "left out {count:,} CSV row{s} that repeated the header; joined=False keeps such rows"
    ),
    HEADERS_KEPT: (
        "read {count:,} CSV row{s} equal to the header as data; pass joined=True to leave such"
        " rows out, or joined=False if they are data"
    ),
    TOTALS_KEPT: (
        "a CSV row labelled as a total was read as a record, so a sum may count its numbers twice"
    ),
    MARKED: (
        "marked {count:,} CSV cell{s} with a leading ', because a spreadsheet would evaluate the"
        " text as a formula; the other output formats mark nothing"
    ),
}


class Notices(Observer):
    """Prints a line for each kind of notice, once the job has succeeded."""

    def job_finished(self, job: JobMetrics) -> None:
        if job.failure or sys.stderr is None:
            return
        tasks = job.tasks()
        if skipped := [record for task in tasks for record in task.rejected]:
            first = visible(f"{skipped[0].place}: {skipped[0].error}")
            which = (
                f"{len(skipped):,} bad records, the first at" if skipped[1:] else "1 bad record, at"
            )
            print(f"daskmr: skipped {which} {first}", file=sys.stderr)
        for tally, notice in _NOTICES.items():
            if count := sum(task.tallies[tally] for task in tasks):
                line = notice.format(count=count, s="s" * (count > 1))
                print(f"daskmr: {line}", file=sys.stderr)
