"""The one policy for a job that must run in the script's own process."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from daskmr.errors import ClusterError
from daskmr.options import Options
from daskmr.plan.steps import Barrier, Reduce, Seed, Step


def announce(reason: str) -> None:
    """Write the one line that tells the user why the job does not run in parallel."""
    print(f"daskmr: running in one process, because {reason}", file=sys.stderr)


def refusal(reason: str) -> ClusterError:
    """Return the error for a job that needs one process, and was meant for a cluster."""
    return ClusterError(
        f"this job cannot run on a cluster, because {reason}. Each worker would have its own copy, "
        "and the answer could depend on how the input is split. Pass such state on in the pairs, "
        "or run the job in one process, with workers=1 or -r inline"
    )


def one_at_a_time(steps: Sequence[Step]) -> list[Step]:
    """Return ``steps`` with a ``Barrier`` wherever two of them could otherwise overlap."""
    spaced = list(steps[:1])
    for step in steps[1:]:
        if not isinstance(step, Reduce | Barrier) and not isinstance(spaced[-1], Barrier | Seed):
            spaced.append(Barrier(number=step.number))
        spaced.append(step)
    return spaced


def in_one_process(options: Options) -> Options:
    """Return ``options`` for one task in this process, which calls every callback as it is."""
    return replace(options, workers=1, client=None, partitions=1, dashboard=False, compile=False)


def with_one_reducer(steps: Sequence[Step], number: int | None = None) -> list[Step]:
    """Return ``steps`` as they must be if reducer ``number``, or else any, keeps state."""
    return [
        (isinstance(step, Reduce) and number in (None, step.number) and step.if_stateful) or step
        for step in steps
    ]


def arranged(steps: Sequence[Step], options: Options) -> tuple[list[Step], Options]:
    """Arrange a job that runs in this process.

    Its callbacks are the script's own and not copies, so no run can be tried and then abandoned.
    Whatever they might change is allowed for in advance.
    """
    steps, sharing = with_one_reducer(steps), options.sharing
    if sharing.reason:
        return one_at_a_time(steps) if sharing.stepwise else steps, in_one_process(options)
    if sharing.stepwise:
        from daskmr.serialize.state.reach import in_common, may_change
        from daskmr.serialize.state.variables import Variables

        if any(in_common(*two) for two in combinations(steps, 2)):
            return one_at_a_time(steps), in_one_process(options)
        if options.partitions and may_change(Variables(steps)):
            return steps, replace(options, partitions=1)
    return steps, options
