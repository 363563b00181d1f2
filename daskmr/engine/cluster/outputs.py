"""Running a stage on a cluster, and making again whatever is lost of its output.

The driver takes each task's ``Output``, which only refers to a file, and lets Dask forget the task.
A later task that cannot read such a file fails with ``LostBlocks``. The driver then runs the task
that wrote the file again, and after it those that failed. If that task's own input is lost too, the
same happens one stage further back. Tasks that were running on a lost worker are Dask's to restart.

A stage that has lost its input twelve times in a row fails the job, since that means that the
workers cannot reach each other.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

import dask
from distributed import Client, Future, as_completed, futures_of

from daskmr.core.parts import Part
from daskmr.engine.balancing import Tasks
from daskmr.engine.cluster import connection, events
from daskmr.engine.cluster.driver_store import DriverStore
from daskmr.engine.cluster.holders import WorkerHolder
from daskmr.engine.cluster.idleness import announcing, send_to_idle_workers
from daskmr.engine.cluster.leases import Lease
from daskmr.engine.cluster.tasks import OnWorker
from daskmr.engine.local.pool import ATTEMPTS
from daskmr.engine.runner import KilledWorkers, Outputs, StageTasks, killed_workers
from daskmr.errors import ClusterError, JobError
from daskmr.memory.blocks import Holder, LostBlocks, Range
from daskmr.serialize import RemoteError
from daskmr.shuffle.segments import Output, Summary

_OUTPUTS_AT_ONCE = 16
#: How often in a row a stage may be tried without any of its tasks finishing.
_MOST_FRUITLESS_TRIES = 12


class ClusterOutputs(Outputs):
    """The outputs of a stage, whose blocks are on a cluster, and all that can make them again."""

    def __init__(
        self, client: Client, tasks: StageTasks, call: OnWorker, store: DriverStore
    ) -> None:
        super().__init__([])
        self._client = client
        self._tasks = tasks
        self._call = call
        #: The tasks need it to run again.
        self._store = store
        upstream = *tasks.inputs.upstream, *tasks.inputs.broadcasts
        self._upstream = [each for each in upstream if isinstance(each, ClusterOutputs)]
        #: How many stages lie behind it, with itself.
        self.depth: int = 1 + max((each.depth for each in self._upstream), default=0)
        self._lease: Callable[[], Lease | None] = lambda: None
        #: The part that each output covers.
        self._parts: list[Part] = []
        #: By its origin, how many pairs each task gave.
        self._lengths: dict[int, int] = {}
        #: How many workers have died while each task was running.
        self._deaths: Counter[int] = Counter()
        self._latest_keys: set[str] = set()
        self._mending = threading.Lock()

    def run(
        self,
        finished: Callable[[Summary], None],
        leases: list[Lease],
        keep: Callable[[Output], None] | None = None,
    ) -> Lease:
        """Run all the tasks. Each lease that this takes, for any stage, is put in ``leases``.

        ``keep`` gets each output as soon as it arrives.
        """
        lease, schedule = self._new_lease(leases), self._tasks.schedule

        def taken(summary: Summary) -> None:
            self._lengths[summary.metrics.origin] = summary.metrics.records_out
            finished(summary)

        def take(task: int, output: Output) -> Tasks:
            if keep:
                keep(output)
            return schedule.take(task, output)

        stopping = self._tasks.spec.stopping
        shares = stopping and stopping.slow < math.inf
        with announcing(self._client, lease.name, schedule.idle_share) if shares else nullcontext():
            self._compute(schedule.begin(taken), lease, leases, take, {})
        done = schedule.end()
        self._parts, self.outputs = [part for part, _ in done], [output for _, output in done]
        # The bad records are staged. A task that runs again may do so after they are published.
        self._tasks = replace(self._tasks, spec=replace(self._tasks.spec, rejects=None))
        return lease

    def mend(self, loss: LostBlocks, leases: list[Lease]) -> None:
        """Run again the tasks whose files are named in ``loss``, or have gone with those."""
        with self._mending:
            with connection.awaiting(self._client, []):
                self._store.listen()
                lease = self._lease()
                ids = self._missing(loss.ids) if lease and not lease.has_ended else None
            files = {n: output.file for n, output in enumerate(self.outputs) if output.file}
            if lease is None or ids is None:
                lease, lost = self._new_lease(leases), list(files)
            else:
                lease.renew()
                lost = [n for n, file in files.items() if file.id in ids]
            findings = {n: self.outputs[n].findings for n in lost}
            self._compute({n: self._parts[n] for n in lost}, lease, leases, self._replace, findings)

    def _replace(self, index: int, output: Output) -> Tasks:
        """Take the output of a task that has run again."""
        summary = output.summary
        # The schedule and the ledger, for which such a failure waits, hear only of first runs.
        if failure := summary.failure or summary.findings.failure:
            error = failure.open()
            raise error from error.__cause__
        # Plain output is read by the numbers of its pairs, so those must not change.
        length = self._lengths[summary.metrics.origin]
        if self._tasks.is_plain and summary.metrics.records_out != length:
            raise JobError(
                "a worker was lost, and a task that was run again gave different pairs; callbacks "
                "must give the same output for the same input, so seed whatever is random"
            )
        self.outputs[index] = replace(output, pickled_summary=b"")
        return {}

    def _new_lease(self, leases: list[Lease]) -> Lease:
        leases.append(lease := Lease(self._client, self._call.scratch))
        self._lease = weakref.ref(lease)
        return lease

    def _missing(self, named: frozenset[str]) -> set[str]:
        """Return the ids of the files that are ``named``, and of any others that prove lost.

        A task names only the first few that it missed, and there may be thousands.
        """
        by_holder: dict[Holder, list[Range]] = defaultdict(list)
        for file in (output.file for output in self.outputs):
            if file and file.holder:
                by_holder[file.holder].append((file, 0, 1))
        missing, there = set(named), self._client.nthreads()
        for holder, ranges in by_holder.items():
            ids = {file.id for file, _, _ in ranges}
            has_gone = isinstance(holder, WorkerHolder) and holder.address not in there
            if has_gone and (ids & named or not self._call.scratch):
                missing |= ids
            elif ids & named:
                # The driver may have no credentials for a URL, and then learns no more.
                error = holder.request(ranges).exception()
                missing.update(error.ids if isinstance(error, LostBlocks) else ())
        return missing

    def _compute(
        self,
        tasks: Tasks,
        lease: Lease,
        leases: list[Lease],
        take: Callable[[int, Output], Tasks],
        findings: Mapping[int, Mapping[str, int]],
    ) -> None:
        """Run ``tasks``, and any further ones that ``take`` returns for their outputs."""
        pending = dict(tasks)
        try:
            return self._compute_all(pending, lease, leases, take, findings)
        except KilledWorkers:
            if self._call.is_suspected:
                raise
        # In processes of their own, the tasks can find the record that is the cause.
        self._call = replace(self._call, is_suspected=True)
        self._deaths.clear()
        lease.renew()
        return self._compute_all(pending, lease, leases, take, findings)

    def _compute_all(
        self,
        pending: Tasks,
        lease: Lease,
        leases: list[Lease],
        take: Callable[[int, Output], Tasks],
        findings: Mapping[int, Mapping[str, int]],
    ) -> None:
        call, fruitless = replace(self._call, lease=lease.name, findings=findings), 0
        while pending:
            losses, new, is_fruitful = list[LostBlocks](), dict(pending), False
            with closing(self._results(new, call)) as results:
                for task, result in results:
                    if isinstance(result, LostBlocks):
                        losses.append(result)
                        continue
                    self._take(result, lease)
                    del pending[task]
                    further, is_fruitful = take(task, result), True
                    pending |= further
                    new |= further
            if not losses:
                return
            self._refuse_killers(pending)
            fruitless = 0 if is_fruitful else fruitless + 1
            if fruitless == _MOST_FRUITLESS_TRIES:
                raise ClusterError(
                    f"{self._tasks.spec.title} lost its input {fruitless} times in a row, the last "
                    f"because {losses[0].reason}. See that the workers can reach each other, or "
                    "put the data between stages where all can see it, with scratch="
                )
            loss = LostBlocks(frozenset().union(*(each.ids for each in losses)), losses[0].reason)
            for earlier in self._upstream:
                earlier.mend(loss, leases)

    def _take(self, output: Output, lease: Lease) -> None:
        """Keep the worker that holds ``output``."""
        if output.file and isinstance(output.file.holder, WorkerHolder):
            lease.keep(output.file.holder.address)

    def _refuse_killers(self, pending: Collection[int]) -> None:
        """Blame a task that keeps killing its worker. Dask's own count starts afresh each try."""
        for key, (title, partition, splits) in events.cut_short(self._client).items():
            if key in self._latest_keys and partition in pending:
                self._deaths[partition] += 1
                if self._deaths[partition] == ATTEMPTS:
                    raise killed_workers(title, partition, splits)

    def _results(
        self, new: Tasks, call: OnWorker
    ) -> Generator[tuple[int, Output | LostBlocks], None, None]:
        """Run the tasks that are in ``new``, or are put there meanwhile.

        Yield what comes of each as soon as it is known, and then let it go.
        """
        client, numbers = self._client, dict[Any, int]()
        futures, completed = list[Future[Any]](), as_completed(loop=client.loop)
        self._latest_keys = set()
        try:
            with connection.awaiting(client, futures):
                while new or not completed.is_empty():
                    if new:
                        futures += (added := self._submitted(new, call, are_further=bool(futures)))
                        numbers.update(zip((future.key for future in added), new))
                        self._latest_keys.update(str(future.key) for future in added)
                        completed.update(added)
                        new.clear()
                    ready = completed.next_batch()
                    for start in range(0, len(ready), _OUTPUTS_AT_ONCE):
                        some = ready[start : start + _OUTPUTS_AT_ONCE]
                        their_numbers = [numbers[each.key] for each in some]
                        yield from zip(their_numbers, _gathered(client, some))
                    for future in ready:
                        future.release()
        finally:
            for future in futures:
                future.release()

    def _submitted(self, tasks: Tasks, call: OnWorker, are_further: bool) -> list[Future[Any]]:
        bag = self._tasks.calling(call, None, tasks)
        if are_further:
            send_to_idle_workers(self._client, bag)
        # Bulk data never goes in these graphs. Their size is that of the job, and no mistake.
        threshold = {"distributed.admin.large-graph-warning-threshold": "1GB"}
        with dask.config.set(threshold), events.in_the_jobs_span():
            futures = futures_of(self._client.persist(bag, optimize_graph=False))
        return sorted(futures, key=lambda future: future.key[1])


def _gathered(client: Client, futures: list[Future[Any]]) -> list[Output | LostBlocks]:
    try:
        return [output for [output] in client.gather(futures)]
    except (LostBlocks, RemoteError) as error:
        if len(futures) > 1:
            return [result for future in futures for result in _gathered(client, [future])]
        loss = error.open() if isinstance(error, RemoteError) else error
        if isinstance(loss, LostBlocks):
            return [loss.with_traceback(None)]
        raise
