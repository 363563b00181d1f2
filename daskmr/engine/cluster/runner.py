"""The runner for a cluster: it submits each stage, waits for it, and keeps its outputs there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from dask.bag.core import Bag

from daskmr.core.records import Sink, Source
from daskmr.engine import graphs
from daskmr.engine.cluster import connection, events, holders
from daskmr.engine.cluster.driver_store import DriverStore, download_as_task
from daskmr.engine.cluster.leases import Lease
from daskmr.engine.cluster.outputs import ClusterOutputs
from daskmr.engine.cluster.paths import check_paths
from daskmr.engine.cluster.results import ClusterPartitions
from daskmr.engine.cluster.tasks import OnWorker, until_cancelled
from daskmr.engine.runner import Outputs, Runner, StageOutput, StageTasks
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import JobError
from daskmr.io.objects import Blocks
from daskmr.memory.blocks import Store
from daskmr.memory.folders import Folder
from daskmr.options import Options
from daskmr.plan.sizing import MB
from daskmr.plan.stages import Stage
from daskmr.serialize.settings import messages
from daskmr.serialize.settings.applying import within_any_run
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output, Summary, blocks_of

#: A result up to this size comes to the driver, so it outlives the Client.
GATHERED_BYTES = 16 * MB
#: A result remembers every stage that it came from, so that it can be made again. One that is more
#: stages than this from its origins is copied to the driver, so that a loop does not grow for ever.
LONGEST_LINEAGE = 24


class OnCluster(Runner):
    """Runs tasks on the workers of a Client, or of the scheduler at an address."""

    def __init__(self, options: Options, client: Any) -> None:
        self.client = connection.connect(client)
        self._address = connection.address_of(self.client)
        workers = connection.ready_workers(self.client).values()
        holders.clients[self.client.id] = self.client
        # The rest of a worker's memory is for Dask, the libraries and the user's own objects.
        share = min((w["memory_limit"] or 4096 * MB) // 4 // w["nthreads"] for w in workers)
        super().__init__(options, connection.slots(self.client, workers), share, is_elastic=True)
        script = Script.here(local=getattr(self.client, "is_local", False))
        connect = partial(events.sender, events.MESSAGES, self.client.id, self._open_inbox())
        self.script = within_any_run(script._replace(connect=connect))
        events.subscribe(self.client, events.MESSAGES, messages.receive)
        self._host_folders: tuple[str, ...] = ()
        self._store = DriverStore(self.client)
        self._scratch = options.scratch_place()
        #: Every stage keeps its files until the job ends, since a later one may have to run again.
        self._leases: list[Lease] = []
        #: The lease of the latest stage, and the one that outlives the job, if any does.
        self._latest: Lease | None = None
        self._result: Lease | None = None
        #: Holds what the stage that wrote the job's output has kept of it.
        self._written: Folder | None = None
        self.cleanup.callback(self._release)

    def __str__(self) -> str:
        return f"the cluster at {self._address}"

    def _release(self) -> None:
        # An error's traceback would go on holding the leases.
        for lease in self._leases:
            if lease is not self._result:
                lease.end()
        self._leases, self._latest, self._result = [], None, None

    def check_files(self, sources: Sequence[Source], sinks: Sequence[Sink]) -> None:
        self._host_folders = check_paths(self.client, sources, sinks)

    def code_layer(self, title: str, stage: Stage) -> Bag:
        code = self._store.put(self._serialized(stage))
        if isinstance(code, bytes):
            return graphs.data_layer(title, [code])
        return graphs.layer(title, [(until_cancelled, download_as_task, code)])

    def splits(self, source: Source, count: int) -> list[Any]:
        return self._store.splits(source, count, self.sizing.task_bytes)

    def run_stage(self, tasks: StageTasks, finished: Callable[[Summary], None]) -> Outputs:
        call = OnWorker(self.script, self._host_folders, self.client.id, self._scratch)
        stage = ClusterOutputs(self.client, tasks, call, self._store)
        self._result = None

        def keep_pairs(output: Output) -> None:
            # The task must never run again, since it would write again, even after the commit.
            output.index = [segment.moved(store.move) for segment in output.segments]

        if tasks.spec.sink is not None:
            self._written = folder = temporary_folder()
            store = self.cleanup.enter_context(closing(Store(lambda: folder.path, GATHERED_BYTES)))
        try:
            self._latest = stage.run(
                finished, self._leases, keep_pairs if tasks.spec.sink else None
            )
        except JobError as error:
            _explain_missing_file(error)
            raise
        return stage

    def as_source(self, output: StageOutput, numbered: bool = False) -> Source:
        stage = output.outputs
        assert isinstance(stage, ClusterOutputs) and self._latest
        if self._written is not None:
            segments = (segment for each in stage.outputs for segment in each.segments)
            return Blocks(blocks_of(segments), self._written)
        pairs = ClusterPartitions(output, self.client, numbered, self._latest)
        if output.size <= GATHERED_BYTES:
            return Blocks(list(pairs.blocks()), None, numbered)
        if stage.depth > LONGEST_LINEAGE:
            folder = temporary_folder()
            # This leaves room for the next job to make a copy of its own.
            if 4 * output.size < shutil.disk_usage(folder.path).free:
                return pairs.download()
        self._result = self._latest
        return pairs


def _explain_missing_file(error: JobError) -> None:
    """Say how to send a file that a callback missed, if the driver has it."""
    missed = error.__cause__.filename if isinstance(error.__cause__, FileNotFoundError) else None
    if error.step and isinstance(missed, str) and os.path.exists(missed):
        error.problem += (
            ". The file is on this machine but not on the worker; to send it along, make "
            f"daskmr.side_file({missed!r}) outside the function, and open that"
        )
