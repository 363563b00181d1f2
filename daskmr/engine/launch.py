"""The engine's entry points. They choose where a job runs, and import Dask only then.

The pool's workers are started as early as can be, so that they and the driver import side by side.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator, Sequence, Sized
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import NeedsOneProcess, NeedsWholeFiles, NeedsWholeTasks
from daskmr.core.metrics import JobMetrics, Observer
from daskmr.core.records import Sink, Source, before_long_listing
from daskmr.engine import one_process, planning
from daskmr.engine.spooling import Spool
from daskmr.errors import DaskmrError, InputError, JobError
from daskmr.io.files.fingerprints import GREW, Care, pinning_with
from daskmr.io.objects import Input, Items
from daskmr.memory.budget import age_all_objects, calm_collector
from daskmr.options import Options
from daskmr.plan.steps import Step

if TYPE_CHECKING:
    from dask.bag.core import Bag

    from daskmr.engine.runner import Runner
    from daskmr.serialize.state.rules import Rules

#: How many records ``explain`` runs, on a worker, to see whether callbacks change their variables.
_TRIAL_RECORDS = 8
#: Once a file has grown, its folder may have more logs in use, and years of them that are not.
_CARE_FOR_LOGS, _UTMOST_CARE = Care(24 * 3600, math.inf), Care(math.inf, math.inf)


def run(
    name: str,
    steps: Sequence[Step],
    given: Input,
    sink: Sink | None,
    options: Options,
    observers: Sequence[Observer] = (),
) -> tuple[Source | None, JobMetrics]:
    """Run a job. Return its pairs, unless they went to ``sink`` alone, and its metrics."""
    job = _Job(name, sink, observers)
    chosen = Care(trusts_status=not (_may_use_cluster(options) or options.checkpoint))
    with closing(job.spool):
        while True:
            try:
                with pinning_with(chosen):
                    return job.run(steps, given, options)
            except InputError as error:
                from daskmr.io.files.opening import TouchedInput

                if not isinstance(error, TouchedInput) or chosen is _UTMOST_CARE:
                    raise
                has_grown = error.doubt == GREW
                is_log = has_grown and chosen is not _CARE_FOR_LOGS
                chosen = _CARE_FOR_LOGS if is_log else _UTMOST_CARE
                news = "has grown" if has_grown else "was touched, as by a backup"
                advice = "so the job starts again with checksums"
                print(f"daskmr: {error.place} {news}, {advice}", file=sys.stderr)


@lazy_dataclass
class _Job:
    """What stays the same when a job has to start again."""

    name: str
    sink: Sink | None = None
    observers: Sequence[Observer] = ()
    spool: Spool = field(default_factory=Spool)
    #: Whether tasks may stop early.
    divides: bool = True

    def run(
        self, steps: Sequence[Step], given: Input, options: Options
    ) -> tuple[Source | None, JobMetrics]:
        """Attempt the job until it is arranged to suit the state that its callbacks share."""
        if isinstance(given, Source):
            context = copy_context()
            context.run(
                before_long_listing.set, cache(partial(_warm_up, steps, given, self.sink, options))
            )
            with self._telling_of_refusal(given, options), calm_collector():
                given = context.run(given.pinned)  # A missing file is reported before any task.
        steps, options = one_process.arranged(steps, options, cluster_for)
        while True:
            try:
                return self.attempt(steps, given, options)
            except NeedsOneProcess as need:
                steps = one_process.for_retry(need, steps, options)
            except NeedsWholeTasks:
                self.divides = False
            except NeedsWholeFiles as need:
                with self._telling_of_refusal(given, options):
                    given, options = _uncut(need, given, options)
            with self._telling_of_refusal(given, options):
                steps, options = one_process.arranged(steps, options, cluster_for)

    @contextmanager
    def _telling_of_refusal(self, given: Input, options: Options) -> Iterator[None]:
        try:
            yield
        except DaskmrError as error:
            self._tell_cluster(error, given, options)
            raise

    def _tell_cluster(self, error: DaskmrError, given: Input, options: Options) -> None:
        """Have a job that cannot start show on the dashboard that it would have been on."""
        if not self.observers:
            return
        client = cluster_for(options)
        if client is None and options.dashboard and not one_process.is_chosen(options):
            from daskmr.engine.cluster.dashboard import started_client

            client = started_client(options.workers)
        if client is not None:
            from daskmr.engine.observers import queued

            # If the cluster cannot be reached either, the job's own error comes first.
            with suppress(DaskmrError), queued(self.name, str(given), client, self.observers):
                raise DaskmrError(str(error))

    def attempt(
        self, steps: Sequence[Step], given: Input, options: Options
    ) -> tuple[Source | None, JobMetrics]:
        _warm_up(steps, given, self.sink, options, planning.may_compile(given, options))
        rules = _rules(steps, options)
        is_first = "daskmr.engine.execution" not in sys.modules
        with calm_collector():  # Importing Dask makes many objects and no garbage.
            from daskmr.engine.execution import Execution
            from daskmr.serialize.state.variables import keeping_markers

            waiting: AbstractContextManager[None] = nullcontext()
            if self.observers and (cluster := cluster_for(options)) is not None:
                from daskmr.engine.observers import queued

                waiting = queued(self.name, str(given), cluster, self.observers)
            with waiting:
                runner = _runner(options)
            if is_first:
                age_all_objects()
        # A long listing is many objects too, which the collector would go through again and again.
        calm = calm_collector() if runner.sizing.is_local else nullcontext()
        with keeping_markers(steps), runner.cleanup, calm:
            if options.dashboard:
                from daskmr.engine.cluster.dashboard import print_links

                print_links(runner.client)
            execution = Execution(
                self.name, runner, options, rules, self.spool, self.observers, self.divides
            )
            output = execution.run(steps, given, self.sink)
            if not all(summary.kept for summary in output.summaries):
                return None, execution.metrics
            pairs = runner.as_source(output)
            if execution.checkpoint:
                execution.checkpoint.vouch_for(pairs)
            return pairs, execution.metrics


def _uncut(need: NeedsWholeFiles, given: Input, options: Options) -> tuple[Input, Options]:
    """Return the input with whole files, or else the options for a single task."""
    whole = given.with_whole_files() if isinstance(given, Source) else None
    if whole is None and options.partitions == 1:
        raise need
    if not options.front_end.quiet:
        what = "all of the input" if whole is None else "each whole file"
        print(f"daskmr: giving {what} to one mapper, because {need.reason}", file=sys.stderr)
    return (given, replace(options, partitions=1)) if whole is None else (whole, options)


def cluster_for(options: Options) -> Any:
    """Return the Client or the address that a run would use, or None for this machine."""
    if options.client is not None or options.workers or one_process.is_chosen(options):
        return options.client
    import dask

    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return dask.config.get("scheduler-address", None)


def _runner(options: Options) -> Runner:
    client, is_here = cluster_for(options), one_process.is_chosen(options)
    if client is None and options.dashboard and not is_here:
        from daskmr.engine.cluster.dashboard import local_client

        client = local_client(options.workers)
    if client is not None:
        from daskmr.engine.cluster.runner import OnCluster

        return OnCluster(options, client)
    from daskmr.engine.local.runner import InProcess, OnPool

    return InProcess(options) if is_here else OnPool(options)


def _may_use_cluster(options: Options) -> bool:
    """Tell, without importing Dask, whether ``cluster_for`` is likely to find a cluster."""
    has_default = "distributed" in sys.modules or "DASK_SCHEDULER_ADDRESS" in os.environ
    return has_default or options.client is not None or bool(options.dashboard)


def _warm_up(
    steps: Sequence[Step], given: Input, sink: Sink | None, options: Options, is_large: bool = True
) -> None:
    """Start the pool's processes, if the job will surely use them, before Dask is imported."""
    if _may_use_cluster(options) or one_process.is_chosen(options):
        return
    from daskmr.engine.local import pool

    count = options.workers or pool.core_count()
    if isinstance(given, Items) and isinstance(given.iterable, Sized):
        count = min(count, len(given.iterable))
    modules = planning.worker_modules(steps, given, sink, is_large and options.compile)
    pool.warm_up(min(count, options.partitions or count), [*modules, *options.front_end.modules])


def _rules(steps: Sequence[Step], options: Options) -> Rules:
    """Take note of the script's random generators and ``per_worker`` values, before all else."""
    from daskmr.serialize.settings.script import PER_WORKER
    from daskmr.serialize.state.generators import script_seeds
    from daskmr.serialize.state.rules import Rules

    if per_worker := sys.modules.get(PER_WORKER):
        per_worker.renew()
    return Rules(script_reads=options.front_end.script_reads, seeds=script_seeds(), has_driver=True)


def to_bag(name: str, steps: Sequence[Step], given: Input, options: Options) -> Bag:
    """Return a job's pairs as a Bag that has not been computed."""
    from daskmr.engine.execution import Execution
    from daskmr.engine.lazy import Lazy, bag_of_pairs
    from daskmr.serialize.state.reach import repeated_names
    from daskmr.serialize.state.variables import Variables, keeping_markers

    # A graph cannot be abandoned, so it must not count on a reducer keeping no state.
    steps = one_process.with_one_reducer(steps)
    names = repeated_names(Variables(steps, shallow=True))
    rules = replace(_rules(steps, options), has_driver=False, repeated_names=names)
    runner = Lazy(options, getattr(given, "client", None))
    # Nor can it start again, so each file that may be a log in use gets its checksums now.
    with keeping_markers(steps), pinning_with(Care(most_bytes=math.inf)):
        output = Execution(name, runner, options, rules, Spool()).run(steps, given)
    return bag_of_pairs(name, output)


def explain(name: str, steps: Sequence[Step], given: Input | None, options: Options) -> str:
    """Describe how a job would run."""
    from daskmr.engine import explaining

    if isinstance(given, Source) or (
        isinstance(given, Items) and isinstance(given.iterable, Sized)
    ):
        _try_a_few_records(steps, given, options)
    steps, options = one_process.arranged(steps, options, cluster_for)
    runner = _runner(options)
    with runner.cleanup:
        sources = planning.inputs_of(steps, given)
        plan = planning.plan_for(steps, sources, runner.sizing, options, explaining=True)
        text = explaining.explain(name, plan, str(runner), runner.sizing)
        if options.checkpoint is None:
            return text
        from daskmr.engine.checkpoints.grounds import explained

        return "\n".join([text, *explained(plan, steps, options)])


def _try_a_few_records(steps: Sequence[Step], given: Input, options: Options) -> None:
    """Find out whether a front end's callbacks change their variables, if they have any."""
    from daskmr.serialize.state.reach import may_change
    from daskmr.serialize.state.variables import Variables

    front_end = options.front_end
    is_settled = not front_end.script_reads or front_end.reason or one_process.is_chosen(options)
    if is_settled or not may_change(Variables(steps)):
        return
    trial = Options(workers=2, limit=_TRIAL_RECORDS, front_end=front_end)
    try:
        with suppress(JobError):  # The run itself will report it.
            _Job("trial").attempt(steps, given, trial)
    except NeedsOneProcess as need:
        front_end.reason = need.reason if need.step is None else None
