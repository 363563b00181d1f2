"""The runner for a cluster: it submits each stage, waits for it, and keeps its outputs there."""

from __future__ import annotations

import os
import pickle
import shutil
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import dask
from dask.bag.core import Bag
from dask.base import annotate
from dask.task_spec import Task
from distributed import Client, Future, as_completed, futures_of

from daskmr.core.records import Sink, Source
from daskmr.engine import graphs
from daskmr.engine.cluster import connection, events, fetching, overflow
from daskmr.engine.cluster.driver_store import DriverStore, download_as_task
from daskmr.engine.cluster.paths import check_paths
from daskmr.engine.cluster.tasks import OnWorker, until_cancelled
from daskmr.engine.partitions import Partitions
from daskmr.engine.runner import Runner, StageOutput, StageTasks, budget_from
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import JobError
from daskmr.io.objects import Blocks
from daskmr.memory.blocks import Block, Store
from daskmr.options import Options
from daskmr.plan.sizing import MB, Sizing
from daskmr.plan.stages import Stage
from daskmr.serialize.settings import messages
from daskmr.serialize.settings.applying import within_any_run
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.routing import Route
from daskmr.shuffle.segments import Output, Segment, Summary, blocks_of

#: A result up to this size comes to the driver, so it outlives the Client and holds no graph.
GATHERED_BYTES = 16 * MB
#: The scheduler remembers every task that a live result came from, so a loop would grow the graph
#: without end. A result that is more stages than this from its origins is copied to the driver.
LONGEST_LINEAGE = 24
#: The most outputs, and about the most bytes, that the driver asks for at once.
_OUTPUTS_AT_ONCE, _BYTES_AT_ONCE = 16, 16 * MB


class _Lineage(NamedTuple):
    """How many stages lie behind a result, and the stores that Dask needs to compute it again."""

    stages: int
    stores: frozenset[DriverStore]


# It is by future, so that a lineage lasts as long as a Result or any Bag that was made from it.
_lineages: weakref.WeakKeyDictionary[Future[Any], _Lineage] = weakref.WeakKeyDictionary()


def _lineage_of(bag: Bag) -> _Lineage:
    known = {_lineages[future] for future in futures_of(bag) if future in _lineages}
    stages = max((each.stages for each in known), default=0)
    return _Lineage(stages, frozenset().union(*(each.stores for each in known)))


class OnCluster(Runner):
    """Runs tasks on the workers of a Client, or of the scheduler at an address."""

    def __init__(self, options: Options, client: Any) -> None:
        super().__init__()
        self.client = connection.connect(client)
        self._address = connection.address_of(self.client)
        workers = connection.ready_workers(self.client).values()
        # The rest of a worker's memory is for the blocks that Dask holds and moves.
        share = min((w["memory_limit"] or 4096 * MB) // 4 // w["nthreads"] for w in workers)
        slots = connection.slots(self.client, workers)
        self.sizing = Sizing(slots, budget_from(options.memory, share), options.partitions, False)
        script = Script.here(local=getattr(self.client, "is_local", False))
        connect = partial(events.sender, events.MESSAGES, self.client.id, self._open_inbox())
        self.script = within_any_run(script._replace(connect=connect))
        events.subscribe(self.client, events.MESSAGES, messages.receive)
        self._host_folders: tuple[str, ...] = ()
        self._store = DriverStore(self.client)
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        #: Those of them that outlive the job.
        self._result: set[Future[Any]] = set()
        #: What a stage that wrote the job's output has kept of it.
        self._written: Blocks | None = None
        self.cleanup.callback(self._release)

    def __str__(self) -> str:
        return f"the cluster at {self._address}"

    def _release(self) -> None:
        # Dask cancels and frees what nobody wants. An error's traceback would go on wanting it all.
        for future in set(self._futures) - self._result:
            future.release()

    def check_files(self, sources: Sequence[Source], sink: Sink | None) -> None:
        self._host_folders = check_paths(self.client, sources, sink)

    def code_layer(self, title: str, stage: Stage) -> Bag:
        code = self._store.put(self._serialized(stage))
        if isinstance(code, bytes):
            return graphs.data_layer(title, [code])
        return graphs.layer(title, [(until_cancelled, download_as_task, code)])

    def splits(self, source: Source, count: int) -> list[Any]:
        return self._store.splits(source, count)

    def large_inputs(
        self, title: str, senders: Sequence[Bag], route: Route
    ) -> tuple[dict[int, Task], list[Bag]]:
        limit = 2 * self.sizing.task_bytes
        large = [target for target, size in enumerate(route.sizes) if size > limit]
        return fetching.fetchers(title, senders, route, large) if large else ({}, [])

    def persist(self, bag: Bag) -> Bag:
        return self._with_lineage(self._submit(bag), bag)

    def _with_lineage(self, persisted: Bag, graph: Bag) -> Bag:
        """Note that ``persisted`` is one stage further on than the futures in ``graph``."""
        stages, stores = _lineage_of(graph)
        longer = _Lineage(stages + 1, stores | {self._store})
        _lineages.update(dict.fromkeys(futures_of(persisted), longer))
        return persisted

    def _submit(self, bag: Bag) -> Bag:
        # Bulk data never goes in these graphs. Their size is that of the job, and no mistake.
        threshold = {"distributed.admin.large-graph-warning-threshold": "1GB"}
        with dask.config.set(threshold), events.in_the_jobs_span():
            persisted: Bag = self.client.persist(bag, optimize_graph=False)
        self._futures.update(futures_of(persisted))
        self._result.clear()
        return persisted

    def _results(self, bag: Bag, at_once: int) -> Generator[Any, None, None]:
        """Run ``bag``. Yield each partition once, as it is ready, and then let it go."""
        futures = futures_of(self._submit(bag))
        try:
            with connection.awaiting(self.client, futures):
                for ready in as_completed(futures, loop=self.client.loop).batches():
                    for start in range(0, len(ready), at_once):
                        yield from self.client.gather(ready[start : start + at_once])
                    for future in ready:
                        future.release()
        finally:
            for future in futures:
                future.release()

    def run_stage(self, tasks: StageTasks, finished: Callable[[Summary], None]) -> Bag:
        bag = tasks.calling(OnWorker(self.sizing.task_bytes, self.script, self._host_folders))
        try:
            if tasks.spec.sink is not None:
                return self._write(bag, finished)
            return self._with_lineage(self._run(bag, tasks.spec.title, finished), bag)
        except JobError as error:
            _explain_missing_file(error)
            raise

    def _run(self, bag: Bag, title: str, finished: Callable[[Summary], None]) -> Bag:
        """Run a stage whose outputs stay on the workers. Only their summaries are fetched."""
        outputs, large = self._submit(bag), {}
        reports = graphs.mapped(f"{title} report", _report, outputs)
        with closing(self._results(reports, reports.npartitions)) as results:
            for pickled_summary, shape, worker in results:
                finished(summary := pickle.loads(pickled_summary))
                if shape:
                    large[summary.metrics.partition] = shape, worker
        return self._in_pieces(outputs, title, large) if large else outputs

    def _in_pieces(self, bag: Bag, title: str, large: dict[int, tuple[overflow.Shape, str]]) -> Bag:
        """Return ``bag`` with a partition for each piece of the ``large`` outputs."""
        tasks: list[tuple[Any, ...]] = []
        holders: list[list[str] | None] = []
        for partition, part in enumerate(graphs.parts(bag)):
            if partition in large:
                shape, worker = large[partition]
                tasks += [(overflow.take_piece, part, shape, n) for n in range(len(shape))]
                holders += [[worker]] * len(shape)
            else:
                tasks.append((list, part))
                holders.append(None)
        with annotate(workers=lambda key: holders[key[1]], allow_other_workers=True):
            pieces = graphs.layer(f"{title} piece", tasks, [bag])
        return self._submit(pieces)

    def _write(self, bag: Bag, finished: Callable[[Summary], None]) -> Bag:
        """Run the stage that writes the output, and take what it keeps off the cluster at once.

        Dask would compute a lost result again, and so write again, even after the commit.
        """
        folder = temporary_folder()
        store, segments = Store(lambda: folder.path, GATHERED_BYTES), list[Segment]()
        whole = True
        with closing(store), closing(self._results(bag, _OUTPUTS_AT_ONCE)) as results:
            for [output] in results:
                finished(summary := output.summary)
                whole &= summary.kept
                segments += [segment.moved(store.move) for segment in output.segments if whole]
        self._written = Blocks(blocks_of(segments), folder) if whole else None
        return graphs.data_layer("written", [[Output([], b"")]])

    def as_source(self, output: StageOutput, numbered: bool = False) -> Source:
        if self._written is not None:
            return self._written
        pairs = OnWorkers(output, self.client, numbered)
        if output.size <= GATHERED_BYTES:
            return Blocks(list(pairs.blocks(output.bag.npartitions)), None, numbered)
        if _lineage_of(output.bag).stages > LONGEST_LINEAGE:
            folder = temporary_folder()
            # This leaves room for the next job to make a copy of its own.
            if 4 * output.size < shutil.disk_usage(folder.path).free:
                return pairs.download()
        self._result.update(futures_of(output.bag))
        return pairs


class OnWorkers(Partitions):
    """Partitions in the memory, or on the disks, of the workers of a Client."""

    client: Client

    def __len__(self) -> int:
        return sum(summary.metrics.records_out for summary in self.output.summaries)

    def blocks(self, at_once: int = 0) -> Iterator[Block]:
        """Fetch the blocks, from ``at_once`` partitions at a time, or by default a few."""
        by_key = {future.key: future for future in futures_of(self.output.bag)}
        futures = [by_key[part.key] for part in graphs.parts(self.output.bag)]
        by_size = _BYTES_AT_ONCE * len(futures) // max(1, self.output.size)
        at_once = at_once or min(max(1, by_size), _OUTPUTS_AT_ONCE)
        for start in range(0, len(futures), at_once):
            wanted = futures[start : start + at_once]
            with connection.awaiting(self.client, wanted):
                outputs = self.client.gather(wanted)
            for [output] in outputs:
                yield from blocks_of(output.segments)


def _report(results: list[Any]) -> tuple[bytes, overflow.Shape, str]:
    [result] = results
    return result.pickled_summary, overflow.shape_of(result), getattr(result, "worker", "")


def _explain_missing_file(error: JobError) -> None:
    """Say how to send a file that a callback missed, if the driver has it."""
    missed = error.__cause__.filename if isinstance(error.__cause__, FileNotFoundError) else None
    if error.step and isinstance(missed, str) and os.path.exists(missed):
        error.problem += (
            ". The file is on this machine but not on the worker; to send it along, make "
            f"daskmr.side_file({missed!r}) outside the function, and open that"
        )
