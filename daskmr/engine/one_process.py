"""The one policy for running a job in the script's own process.

A job runs there if it asks for one worker, if it is nested in another job, or if its callbacks
share state. The last is usually found by a task, which raises ``NeedsOneProcess``. The job then
starts again: with one task for the reducer that keeps state, if that is enough, or else here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from operator import is_

from daskmr.core.context import NeedsOneProcess, running
from daskmr.errors import ClusterError
from daskmr.options import Options
from daskmr.plan.steps import Barrier, Reduce, Seed, Step


def is_chosen(options: Options) -> bool:
    """Tell whether a job with ``options`` runs in this process."""
    # A job inside a callback, or in another pool's worker, already has its share of the cores.
    multiprocessing = sys.modules.get("multiprocessing")
    in_worker = running.get() or (multiprocessing and multiprocessing.current_process().daemon)
    nested = bool(in_worker) and options.workers is None and options.client is None
    return options.workers == 1 or nested


def arranged(
    steps: Sequence[Step], options: Options, cluster_for: Callable[[Options], object]
) -> tuple[Sequence[Step], Options]:
    """Return the job as it must run, given what is known of the state that its callbacks share."""
    front_end = options.front_end
    if not is_chosen(options):
        if not front_end.reason:
            return steps, options
        if cluster_for(options) is not None:
            raise ClusterError(
                f"this job cannot run on a cluster, because {front_end.reason}. Each worker would "
                "have its own copy, and the answer could depend on how the input is split. Pass "
                "such state on in the pairs, or run the job in one process, with workers=1 or "
                "-r inline"
            )
        if not front_end.is_told:
            announce(front_end.reason)
        front_end.is_told = True
    # Here the callbacks are the script's own and not copies, so no run can be tried and then
    # abandoned. Whatever they might change is allowed for in advance.
    steps = with_one_reducer(steps)
    alone = replace(in_one_process(options), may_splice=options.compile or options.may_splice)
    if front_end.reason:
        return one_at_a_time(steps) if front_end.stepwise else steps, alone
    if front_end.stepwise:
        from daskmr.serialize.state.reach import in_common, may_change
        from daskmr.serialize.state.variables import Variables

        if any(in_common(*two) for two in combinations(steps, 2)):
            return one_at_a_time(steps), alone
        if options.partitions and may_change(Variables(steps)):
            return steps, replace(options, partitions=1)
    return steps, options


def for_retry(need: NeedsOneProcess, steps: Sequence[Step], options: Options) -> Sequence[Step]:
    """Return the steps to try after ``need``. If other steps will not do, note its reason."""
    changed = with_one_reducer(steps, need.step) if need.step else steps
    if all(map(is_, changed, steps)):
        options.front_end.reason = need.reason
    return changed


def announce(reason: str) -> None:
    """Write the one line that tells the user why the job does not run in parallel."""
    print(f"daskmr: running in one process, because {reason}", file=sys.stderr)


def in_one_process(options: Options) -> Options:
    """Return ``options`` for one task in this process, which calls every callback as it is."""
    return replace(options, workers=1, client=None, partitions=1, dashboard=False, compile=False)


def one_at_a_time(steps: Sequence[Step]) -> list[Step]:
    """Return ``steps`` with a ``Barrier`` wherever two of them could otherwise overlap."""
    spaced = list(steps[:1])
    for step in steps[1:]:
        if not isinstance(step, Reduce | Barrier) and not isinstance(spaced[-1], Barrier | Seed):
            spaced.append(Barrier(number=step.number))
        spaced.append(step)
    return spaced


def with_one_reducer(steps: Sequence[Step], number: int | None = None) -> list[Step]:
    """Return ``steps`` as they must be if reducer ``number``, or else any, keeps state."""
    return [
        step.if_stateful
        if isinstance(step, Reduce) and step.if_stateful and number in (None, step.number)
        else step
        for step in steps
    ]
