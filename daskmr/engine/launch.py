"""The engine's entry points. They choose where a job runs, and load Dask only then."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Sequence, Sized
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from daskmr.core.context import NeedsOneProcess, running
from daskmr.core.metrics import JobMetrics, Observer
from daskmr.core.records import Sink, Source
from daskmr.engine import one_process
from daskmr.errors import InputError, JobError
from daskmr.io.sources.coerce import Input
from daskmr.io.sources.memory import Items
from daskmr.memory.budget import calm_collector
from daskmr.options import Options
from daskmr.plan.sizing import COMPILE_BYTES
from daskmr.plan.steps import Step
from daskmr.serialize import keep_identities
from daskmr.serialize.state.generators import script_seeds
from daskmr.serialize.state.rules import Rules
from daskmr.serialize.state.variables import Variables

if TYPE_CHECKING:
    from dask.bag.core import Bag

    from daskmr.engine.runner import Runner

#: How many records ``explain`` runs, on a worker, to see whether callbacks change their variables.
_TRIAL_RECORDS = 8


def _stays_here(options: Options) -> bool:
    # A job inside a callback, or in another pool's worker, already has its share of the cores.
    multiprocessing = sys.modules.get("multiprocessing")
    in_worker = running.get() or (multiprocessing and multiprocessing.current_process().daemon)
    nested = bool(in_worker) and options.workers is None and options.client is None
    return options.workers == 1 or nested


def _ambient_cluster() -> Any:
    """Return Dask's current Client, or else its configured scheduler address, or None."""
    import dask

    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return dask.config.get("scheduler-address", None)


def cluster_for(options: Options) -> Any:
    """Return the Client or the address that a run would use, or None for this machine."""
    if options.client is None and options.workers is None and not _stays_here(options):
        return _ambient_cluster()
    return options.client


def _runner(options: Options) -> Runner:
    client = cluster_for(options)
    if options.dashboard and client is None and not _stays_here(options):
        from daskmr.engine.cluster.dashboard import local_client

        client = local_client(options.workers)
    if client is not None:
        from daskmr.engine.cluster.runner import OnCluster

        return OnCluster(options, client)
    from daskmr.engine.local.runner import InProcess, OnPool

    return InProcess(options) if _stays_here(options) else OnPool(options)


def _warm_up(given: Input, options: Options) -> None:
    """Start the pool's processes, if the job will surely use them, before Dask is imported."""
    maybe_cluster = "distributed" in sys.modules or "DASK_SCHEDULER_ADDRESS" in os.environ
    if options.client is not None or options.dashboard or maybe_cluster or _stays_here(options):
        return
    from daskmr.engine.local import pool

    count = options.workers or pool.core_count()
    if isinstance(given, Items) and isinstance(given.iterable, Sized):
        count = min(count, len(given.iterable))
    large = isinstance(given, Source) and given.columnar() and given.size() >= COMPILE_BYTES
    modules = ["daskmr.runtime.columns"] if large and options.compile else []
    pool.warm_up(min(count, options.partitions or count), modules)


def run(
    name: str,
    steps: Sequence[Step],
    given: Input,
    sink: Sink | None,
    options: Options,
    observers: Sequence[Observer] = (),
) -> tuple[Source | None, JobMetrics]:
    """Run a job. Return its pairs, unless they went to ``sink`` alone, and its metrics."""
    spooled: dict[int, Source] = {}
    try:
        return _run(name, steps, given, sink, options, observers, spooled)
    except InputError as error:
        from daskmr.io.files.fingerprints import thorough
        from daskmr.io.files.listing import TouchedInput

        if not isinstance(error, TouchedInput):
            raise
        news = f"{error.place} was touched, as by a backup, so the job starts again with checksums"
        print(f"daskmr: {news}", file=sys.stderr)
    context = copy_context()
    context.run(thorough.set, True)
    return context.run(_run, name, steps, given, sink, options, observers, spooled)


def _run(
    name: str,
    steps: Sequence[Step],
    given: Input,
    sink: Sink | None,
    options: Options,
    observers: Sequence[Observer],
    spooled: dict[int, Source],
) -> tuple[Source | None, JobMetrics]:
    if isinstance(given, Source):
        with calm_collector():
            given = given.pinned()  # A missing file is reported before anything starts.
    while True:
        steps, options = _arranged(steps, options)
        try:
            return _attempt(name, steps, given, sink, options, observers, spooled)
        except NeedsOneProcess as need:
            fewer = one_process.with_one_reducer(steps, need.step) if need.step else steps
            if all(map(operator.is_, fewer, steps)):
                options.sharing.reason = need.reason
            steps = fewer


def _arranged(steps: Sequence[Step], options: Options) -> tuple[Sequence[Step], Options]:
    """Return the job as it must run, given what is known of the state that its callbacks share."""
    sharing = options.sharing
    if sharing.reason and not _stays_here(options):
        if cluster_for(options) is not None:
            raise one_process.refusal(sharing.reason)
        if not sharing.is_told:
            one_process.announce(sharing.reason)
        sharing.is_told = True
    if sharing.reason or _stays_here(options):
        return one_process.arranged(steps, options)
    return steps, options


def _rules(steps: Sequence[Step], options: Options) -> Rules:
    """Take note of the script's random generators and markers, before anything else runs."""
    keep_identities(variable.value for variable in Variables(steps, shallow=True).all)
    return Rules(script_reads=options.sharing.script_reads, seeds=script_seeds(), has_driver=True)


def _attempt(
    name: str,
    steps: Sequence[Step],
    given: Input,
    sink: Sink | None,
    options: Options,
    observers: Sequence[Observer],
    spooled: dict[int, Source],
) -> tuple[Source | None, JobMetrics]:
    _warm_up(given, options)
    rules = _rules(steps, options)
    # Importing Dask makes many objects and no garbage.
    with calm_collector():
        from daskmr.engine.execution import Execution

        runner = _runner(options)
    with runner.cleanup:
        if options.dashboard:
            from daskmr.engine.cluster.dashboard import print_links

            print_links(runner.home)
        execution = Execution(name, runner, options, rules, observers, spooled)
        held = execution.run(steps, given, sink)
        kept = all(summary.kept for summary in held.summaries or ())
        return runner.keep(held) if kept else None, execution.metrics


def to_bag(name: str, steps: Sequence[Step], given: Input, options: Options) -> Bag:
    """Return a job's pairs as a Bag that has not been computed."""
    from daskmr.engine.execution import Execution
    from daskmr.engine.lazy import Lazy, bag_of_pairs
    from daskmr.serialize.state.reach import repeated_names

    runner = Lazy(options, getattr(given, "home", None))
    # A graph cannot be abandoned, so it must not count on a reducer keeping no state.
    steps = one_process.with_one_reducer(steps)
    names = repeated_names(Variables(steps, shallow=True))
    rules = replace(_rules(steps, options), has_driver=False, repeated_names=names)
    execution = Execution(name, runner, options, rules)
    return bag_of_pairs(name, execution.run(steps, given, None))


def _try_a_few_records(steps: Sequence[Step], given: Input | None, options: Options) -> None:
    """Find out whether a front end's callbacks change their variables, if they have any."""
    from daskmr.serialize.state.reach import may_change

    sharing = options.sharing
    is_listed = isinstance(given, Items) and isinstance(given.iterable, Sized)
    if not sharing.script_reads or sharing.reason or _stays_here(options):
        return
    if (
        given is not None
        and (is_listed or isinstance(given, Source))
        and may_change(Variables(steps))
    ):
        trial = Options(workers=2, limit=_TRIAL_RECORDS, sharing=sharing)
        try:
            _attempt("trial", steps, given, None, trial, (), {})
        except NeedsOneProcess as need:
            sharing.reason = need.reason if need.step is None else None
        except JobError:
            pass  # The run itself will say so.


def explain(name: str, steps: Sequence[Step], given: Input | None, options: Options) -> str:
    """Describe how a job would run."""
    from daskmr.engine import explaining
    from daskmr.engine.planning import inputs_of, plan_for

    _try_a_few_records(steps, given, options)
    steps, options = _arranged(steps, options)
    runner = _runner(options)
    with runner.cleanup:
        plan = plan_for(steps, inputs_of(steps, given), runner.sizing, options, explaining=True)
        return explaining.explain(name, plan, str(runner), runner.sizing)
