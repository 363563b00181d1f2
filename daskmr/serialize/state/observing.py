"""Running one attempt at a task under observation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from daskmr.core.context import TaskContext
from daskmr.errors import JobError
from daskmr.plan.stages import Stage
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import environment
from daskmr.serialize.state.copies import Copy
from daskmr.serialize.state.generators import own_streams
from daskmr.serialize.state.rules import Findings, Rules, WrongGuess
from daskmr.serialize.state.watch import Watch


@contextmanager
def observed(
    fetch: Callable[[], bytes], rules: Rules, number: int, task: TaskContext, findings: Findings
) -> Iterator[Stage]:
    """Give the block a copy of stage ``number`` to run as ``task``, and fill in ``findings``.

    ``fetch`` returns the pickled stage. A failure that must wait for the driver's word goes into
    ``findings``, and is not raised.

    Raises:
        WrongGuess: the task must start again.
        NeedsOneProcess: the whole job must.
    """
    copy, succeeded = Copy.take(fetch, rules, number), False
    guards, stage, partition = copy.guards, copy.stage, task.metrics.partition
    if guards.guesses and getattr(stage.reader, "compiled", None):
        # Compiled code reads a variable once, and behind the back of its guard.
        stage = stage.on_rows()
    streams = own_streams(
        guards.variables.generators, rules.seeds, f"{number} {partition}", findings.drew
    )
    try:
        with streams as generators:
            # Only a driver can tell a later stage what a lone task has changed.
            is_alone = task.partitions == 1 and not rules.script_reads
            is_alone &= rules.has_driver or stage.writer.step is None
            task.watch = watch = Watch(copy, generators, is_alone)
            try:
                yield stage
            except JobError as error:
                _check_environment(rules, findings)
                # The failure may come from a variable that is not as one process would have it.
                guards.check_failure(error.problem)
                watch.check()
                if not (rules.has_driver and error.step and _may_blame_others(copy, partition)):
                    raise
                findings.variables, findings.failure = watch.findings(), _carried(error)
            else:
                _check_environment(rules, findings)
                for rejected in task.metrics.rejected:
                    guards.check_failure(rejected.error)
                guards.refuse_additions_to(rules.repeated_names)
                findings.variables, succeeded = watch.finish(), True
    except WrongGuess:
        copy.memory.forget_spoilt_results()
        raise
    finally:
        task.watch = None
        copy.leave(succeeded=succeeded)


def _check_environment(rules: Rules, findings: Findings) -> None:
    findings.environment = environment.accesses()
    environment.refuse_state(findings.environment, rules.script_reads)


def _may_blame_others(copy: Copy, partition: int) -> bool:
    """Tell whether some earlier task could have changed a variable that this one reads."""
    from daskmr.serialize.state.reach import is_assigned, looks_like_a_change, may_change

    variables = copy.guards.variables
    if copy.guards.guesses or environment.accesses():
        return True
    if not partition:
        return False
    if any(is_assigned(variable, variables) for variable in variables.all):
        return True
    return looks_like_a_change(variables) and may_change(variables)


def _carried(error: JobError) -> RemoteError:
    try:
        with RemoteError.errors():
            raise error
    except RemoteError as carried:
        return RemoteError(*carried.args)
