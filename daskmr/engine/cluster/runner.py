"""The runner for a cluster: it submits each stage, waits for it, and keeps its outputs there."""

from __future__ import annotations

import functools
import os
import pickle
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import dask
from dask.bag.core import Bag
from dask.base import annotate
from dask.task_spec import Task
from distributed import Future, as_completed, futures_of

from daskmr.core.records import Sink, Source
from daskmr.engine import graphs
from daskmr.engine.cluster import connection, fetching, overflow, task_events
from daskmr.engine.cluster.driver_store import DriverStore, Ticket, redeem_as_task
from daskmr.engine.cluster.job_events import in_the_jobs_span
from daskmr.engine.cluster.paths import check_paths
from daskmr.engine.cluster.results import Lineage, OnWorkers, in_order
from daskmr.engine.cluster.tasks import OnWorker, until_cancelled
from daskmr.engine.cluster.waiting import awaiting
from daskmr.engine.runner import Runner, StageOutput, budget_from, temporary_folder
from daskmr.errors import JobError
from daskmr.io.sources.memory import Blocks
from daskmr.memory.blocks import Store
from daskmr.options import Options
from daskmr.plan.sizing import MB, Sizing
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize.settings.applying import within_any_run
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.routing import Route
from daskmr.shuffle.segments import Output, Segment, Summary, blocks_of

# A result up to this size comes to the driver, so it outlives the Client and holds no graph.
GATHERED_BYTES = 16 * MB
# How many tasks' results the driver asks for at once, where each may be a few megabytes.
_OUTPUTS_AT_ONCE = 16


def _report(results: list[Any]) -> tuple[bytes, overflow.Shape, str]:
    [result] = results
    return result.pickled_summary, overflow.shape_of(result), getattr(result, "worker", "")


class OnCluster(Runner):
    """Runs tasks on the workers of a Client, or of the scheduler at an address."""

    call: OnWorker

    def __init__(self, options: Options, client: Any) -> None:
        super().__init__()
        self.client = self.home = connection.connect(client)
        self._address = connection.address_of(self.client)
        workers = connection.ready_workers(self.client).values()
        # The rest of a worker's memory is for the blocks that Dask holds and moves.
        share = min((w["memory_limit"] or 4096 * MB) // 4 // w["nthreads"] for w in workers)
        slots = connection.slots(self.client, workers)
        self.sizing = Sizing(slots, budget_from(options.memory, share), options.partitions, False)
        script = Script.here(local=getattr(self.client, "is_local", False))
        connect = functools.partial(task_events.line_to, self.open_inbox())
        self.script = within_any_run(script._replace(connect=connect))
        task_events.listen_for_messages(self.client)
        self.call = OnWorker(self.sizing.task_bytes, self.script)
        self._supply = DriverStore(self.client)
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        #: Those of them that outlive the job.
        self._result: set[Future[Any]] = set()
        self.cleanup.callback(self._release)
        #: What a stage that wrote the job's output has kept of it.
        self._written: Blocks | None = None

    def __str__(self) -> str:
        return f"the cluster at {self._address}"

    def _release(self) -> None:
        # Dask cancels and frees what nobody wants. An error's traceback would go on wanting it all.
        for future in set(self._futures) - self._result:
            future.release()

    def check(self, sources: Sequence[Source], sink: Sink | None) -> None:
        self.call.host_folders = check_paths(self.client, sources, sink)

    def ship(self, stage: Stage) -> Any:
        code = super().ship(stage)
        self.call.script = self.script
        return self._supply.offer(code)

    def share(self, title: str, code: Any) -> Bag:
        if isinstance(code, Ticket):
            return graphs.layer(title, [(until_cancelled, redeem_as_task, code)])
        return super().share(title, code)

    def place(self, source: Source, count: int) -> list[Any]:
        return self._supply.place(source, count)

    def start(self, bag: Bag) -> Bag:
        held = self._submit(bag)
        Lineage.of(futures_of(bag)).extend(self._supply, futures_of(held))
        return held

    def fetchers(
        self, title: str, senders: Sequence[StageOutput], route: Route
    ) -> tuple[dict[int, Task], list[Bag]]:
        limit = 2 * self.sizing.task_bytes
        large = [target for target, size in enumerate(route.sizes) if size > limit]
        bags = [sender.bag for sender in senders]
        return fetching.fetchers(title, bags, route, large) if large else ({}, [])

    def hold(
        self, bag: Bag, spec: TaskSpec, finished: Callable[[Summary], None], foreign: bool
    ) -> tuple[Bag, list[Summary]]:
        lineage = Lineage.of(futures_of(bag))
        summaries: list[Summary] = []

        def note(pickled_summary: bytes) -> Summary:
            summaries.append(pickle.loads(pickled_summary))
            finished(summaries[-1])
            return summaries[-1]

        try:
            if spec.sink is not None:
                held = self._write(bag, note)
            else:
                held = self._run(bag, spec.title, note)
                lineage.extend(self._supply, futures_of(held))
        except JobError as error:
            _explain_missing_file(error)
            raise
        return held, sorted(summaries, key=lambda summary: summary.metrics.partition)

    def _submit(self, bag: Bag) -> Bag:
        # Bulk data never goes in these graphs. Their size is that of the job, and no mistake.
        threshold = {"distributed.admin.large-graph-warning-threshold": "1GB"}
        with dask.config.set(threshold), in_the_jobs_span():
            held: Bag = self.client.persist(bag, optimize_graph=False)
        self._futures.update(futures_of(held))
        self._result.clear()
        return held

    def _results(self, bag: Bag, at_once: int) -> Generator[Any, None, None]:
        """Run ``bag``. Yield each partition once, as it is ready, and then let it go."""
        futures = futures_of(self._submit(bag))
        try:
            with awaiting(self.client, futures):
                for ready in as_completed(futures, loop=self.client.loop).batches():
                    for start in range(0, len(ready), at_once):
                        yield from self.client.gather(ready[start : start + at_once])
                    for future in ready:
                        future.release()
        finally:
            for future in futures:
                future.release()

    def _run(self, bag: Bag, title: str, note: Callable[[bytes], Summary]) -> Bag:
        held = self._submit(bag)
        tasks = [(_report, part) for part in graphs.parts(held)]
        reports, large = graphs.layer(f"{title} report", tasks, [held]), {}
        with closing(self._results(reports, len(tasks))) as results:
            for summary, shape, worker in results:
                partition = note(summary).metrics.partition
                if shape:
                    large[partition] = shape, worker
        return self._in_pieces(held, title, large) if large else held

    def _in_pieces(
        self, held: Bag, title: str, large: dict[int, tuple[overflow.Shape, str]]
    ) -> Bag:
        """Return ``held`` with a partition for each piece of the ``large`` outputs."""
        tasks: list[tuple[Any, ...]] = []
        holders: list[list[str] | None] = []
        for partition, part in enumerate(graphs.parts(held)):
            shape, worker = large.get(partition, ([], ""))
            take = overflow.take_piece, part, shape
            tasks += [(*take, number) for number in range(len(shape))]
            tasks += [] if shape else [(list, part)]
            holders += [[worker]] * len(shape) if shape else [None]
        with annotate(workers=lambda key: holders[key[1]], allow_other_workers=True):
            pieces = graphs.layer(f"{title} piece", tasks, [held])
        return self._submit(pieces)

    def _write(self, bag: Bag, note: Callable[[bytes], Summary]) -> Bag:
        """Run the stage that writes the output, and take what it keeps off the cluster at once.

        Dask would compute a lost result again, and so write again, even after the commit.
        """
        folder = temporary_folder()
        store, segments = Store(lambda: folder.path, GATHERED_BYTES), list[Segment]()
        whole = True
        with closing(store), closing(self._results(bag, _OUTPUTS_AT_ONCE)) as results:
            for [output] in results:
                whole &= note(output.pickled_summary).kept
                segments += [segment.moved(store.move) for segment in output.segments if whole]
        self._written = Blocks(blocks_of(segments), folder) if whole else None
        return graphs.data_layer("written", [[Output([], b"")]])

    def keep(self, held: StageOutput, numbered: bool = False) -> Source:
        if self._written is not None:
            return self._written
        pairs = OnWorkers(held, self.client, numbered)
        if held.size <= GATHERED_BYTES:
            futures = in_order(held.bag)
            with awaiting(self.client, futures):
                outputs = self.client.gather(futures)
            segments = (segment for [output] in outputs for segment in output.segments)
            return Blocks(blocks_of(segments), None, numbered)
        if pairs.is_due_for_a_copy():
            return pairs.download()
        self._result.update(futures_of(held.bag))
        return pairs


def _explain_missing_file(error: JobError) -> None:
    """Say how to send a file that a callback missed, if the driver has it."""
    missed = error.__cause__.filename if isinstance(error.__cause__, FileNotFoundError) else None
    if error.step and isinstance(missed, str) and os.path.exists(missed):
        error.problem += (
            ". The file is on this machine but not on the worker; to send it along, make "
            f"daskmr.side_file({missed!r}) outside the function, and open that"
        )
