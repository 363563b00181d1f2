"""Waiting for tasks, and putting whatever stops them into plain words."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, KilledWorker

from daskmr.engine.cluster import task_events
from daskmr.engine.cluster.connection import address_of, lost, timeout
from daskmr.engine.runner import killed_workers
from daskmr.errors import ClusterError
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import RemoteError


class _Lookout(threading.Thread):
    """Cancels ``futures`` if the cluster has had no workers for too long. Dask would wait on."""

    def __init__(self, client: Client, futures: Sequence[Future[Any]]) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._futures = futures
        self.patience = timeout("worker")
        self.over = threading.Event()
        self.gave_up = False

    def run(self) -> None:
        last_seen = time.monotonic()
        # Whatever goes wrong with the connection reaches the thread that waits, too.
        with suppress(Exception):
            while not self.over.wait(min(1, self.patience / 4)):
                if self._client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > self.patience:
                    self.gave_up = True
                    self._client.cancel(self._futures)
                    return


@contextmanager
def awaiting(client: Client, futures: Sequence[Future[Any]]) -> Iterator[None]:
    """Let the block wait for ``futures``. It cannot wait for ever, and its errors are daskmr's."""
    address, lookout = address_of(client), _Lookout(client, futures)
    lookout.start()
    try:
        yield
    except RemoteError as carried:
        error = carried.open()
        raise error from error.__cause__
    except KilledWorker as death:
        started = task_events.last_started(client, death)
        if started is None:
            raise ClusterError(f"workers keep dying at {address}; see their logs") from death
        title, partition, splits = started
        raise killed_workers(TaskSpec(title, 0, 0), partition, splits) from None
    except (CancelledError, OSError) as error:
        if lookout.gave_up:
            raise ClusterError(
                f"the cluster at {address} lost all its workers, and none came back in "
                f"{lookout.patience:g} s; see their logs. DASK_DASKMR__WORKER_TIMEOUT sets the wait"
            ) from None
        if isinstance(error, CancelledError) and client.status == "running":
            raise ClusterError(f"the job's tasks were cancelled at {address}: {error}") from None
        if client.status != "running":
            raise lost(client) from None
        raise
    finally:
        lookout.over.set()
