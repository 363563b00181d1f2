"""Running on a ``distributed`` cluster. Blocks travel as task results, which Dask moves."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import TaskRef
from distributed import (
    Client,
    KilledWorker,
    as_completed,
    futures_of,
    get_worker,
    worker_client,
)

from daskmr.engine import graphs
from daskmr.engine.folders import Folder
from daskmr.engine.partitions import Partitions
from daskmr.engine.routes import Route
from daskmr.engine.runner import Held, Runner, budget_from, killed_workers
from daskmr.engine.sizing import MB, Sizing
from daskmr.errors import ClusterError
from daskmr.kernels.blocks import Store, fetch
from daskmr.kernels.parcels import Output, Parcel, Summary, blocks_of, pickled_summary
from daskmr.kernels.task import Setup, run_task
from daskmr.options import Options
from daskmr.portable import Carried
from daskmr.records import Source
from daskmr.sources.memory import Blocks

# A result up to this size comes to the driver, so it outlives the Client and holds no graph.
_GATHERED_BYTES = 16 * MB


def _share(outputs: list[Output], route: Route, target: int) -> list[Parcel]:
    return route.deal(outputs).get(target, [])


@dataclass
class _Fetcher:
    """The input of a task that is too large for memory. It is fetched piece by piece, to disk."""

    keys: list[Any]
    route: Route
    target: int

    def fetch(self, store: Store) -> list[Parcel]:
        parcels = []
        with worker_client() as client:
            for key in self.keys:
                share = client.submit(_share, TaskRef(key), self.route, self.target, pure=False)
                for parcel in share.result():
                    blocks = [b._replace(data=store.keep(fetch(b.data))) for b in parcel.blocks]
                    parcels.append(replace(parcel, blocks=blocks))
        return parcels


def _run_on_worker(code: bytes, setup: Setup, partition: int, inputs: Any, sides: Any) -> Any:
    worker = get_worker()
    with Carried.errors():
        folder = Folder(worker.local_directory)
        store = Store(lambda: folder.path)
        try:
            if isinstance(inputs, _Fetcher):
                inputs = inputs.fetch(store)
            return run_task(
                code, setup, partition, inputs, sides, worker=str(worker.name), scratch=folder.path
            )
        finally:
            store.close()
            folder.remove()


class OnCluster(Runner):
    """Runs tasks on the workers of a Client, or of the scheduler at an address."""

    call = staticmethod(_run_on_worker)

    def __init__(self, options: Options, client: Any) -> None:
        super().__init__()
        self.client = client if isinstance(client, Client) else Client(client, set_as_default=False)
        self.home = self.client
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ClusterError(f"the cluster at {self.client.scheduler.address} has no workers")
        # The rest of a worker's memory is for the blocks that Dask holds and moves.
        share = min((w["memory_limit"] or 4096 * MB) // 4 // w["nthreads"] for w in workers)
        slots = sum(worker["nthreads"] for worker in workers)
        self.sizing = Sizing(slots, budget_from(options.memory, share), options.partitions, False)
        self._needed: list[Held] = []

    def __str__(self) -> str:
        return f"the cluster at {self.client.scheduler.address}"

    def hold(
        self, bag: Bag, setup: Setup, finished: Callable[[Summary], None], foreign: bool
    ) -> tuple[Bag, list[Summary]]:
        held = self.client.persist(bag, optimize_graph=False)
        tasks = [(pickled_summary, part) for part in graphs.parts(held)]
        reports = graphs.layer(f"{setup.title} report", tasks, [held])
        futures = futures_of(self.client.persist(reports, optimize_graph=False))
        summaries = []
        try:
            for batch in as_completed(futures, loop=self.client.loop).batches():
                for data in self.client.gather(batch):
                    summaries.append(pickle.loads(data))
                    finished(summaries[-1])
        except BaseException as failure:
            self.client.cancel([*futures, *futures_of(held)])
            if isinstance(failure, Carried):
                error = failure.open()
                raise error from error.__cause__
            if isinstance(failure, KilledWorker):
                raise killed_workers(setup, failure.task[1], []) from None  # type: ignore[arg-type]
            raise
        return held, sorted(summaries, key=lambda summary: summary.figures.partition)

    def fetchers(self, senders: Sequence[Held], route: Route) -> dict[int, Any]:
        keys = [part.key for sender in senders for part in graphs.parts(sender.bag)]
        limit = 2 * self.sizing.task_bytes
        large = [target for target, size in enumerate(route.sizes) if size > limit]
        if large:
            self._needed += senders
        return {target: _Fetcher(keys, route, target) for target in large}

    def keep(self, held: Held, numbered: bool = False) -> Source:
        if held.size > _GATHERED_BYTES:
            return Partitions(held, self.client, numbered)
        outputs = self.client.gather(futures_of(held.bag))
        return Blocks(blocks_of(p for [output] in outputs for p in output.parcels), None, numbered)
