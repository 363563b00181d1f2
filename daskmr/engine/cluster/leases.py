"""Leases, in the driver. ``serving.py`` has the workers remove a stage's files when one ends."""

from __future__ import annotations

import operator
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dask.bag.core import Bag
from distributed import Client, Future

from daskmr.core.classes import lazy_dataclass
from daskmr.engine import graphs
from daskmr.engine.cluster import connection, serving
from daskmr.engine.cluster.tasks import stay

#: How often the driver looks whether a Bag still needs a lease.
_BAG_POLL_SECONDS = 1


class _Claim:
    """The driver leaves a stage's files in ``scratch`` for as long as anything holds this."""


@lazy_dataclass(eq=False)
class _InDriver:
    """Lets a task hold on to something while its graph is in the driver. A worker gets None."""

    held: object

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Lease:
    """The files of a stage last for as long as this does, or any Dask graph that refers to it."""

    def __init__(self, client: Client, scratch: str | None) -> None:
        self.name = f"daskmr-{uuid.uuid4().hex}"
        self.future: Future[Any] = client.submit(int, key=(self.name, 0))
        self.has_ended = False
        self._client = client
        self._is_needed_there = scratch is None and connection.adapts(client)
        self._stays: dict[str, Future[None]] = {}
        # The workers remove their files. But those that wrote to ``scratch`` may all have gone.
        self._claim = _Claim()
        place = scratch and f"{scratch}/{self.name}"
        self._remove = weakref.finalize(self._claim, _remove_soon, place)

    def renew(self) -> None:
        """Submit its task again, if the cluster was restarted or Dask blamed it for deaths."""
        if self.future.status == "error":
            self.future.retry()
        elif self.future.cancelled() and not self.has_ended:
            self.future.release()
            self.future = self._client.submit(int, key=self.future.key)

    def keep(self, worker: str) -> None:
        """Keep a cluster that adapts from retiring ``worker``, as it would if that were idle."""
        if self._is_needed_there and worker not in self._stays:
            placing = {"workers": [worker], "priority": 1, "pure": False}
            self._stays[worker] = self._client.submit(stay, **placing)

    def for_graph(self, needs: object) -> Bag:
        """Return a Bag on which a graph can depend. The files and ``needs`` last while it does."""
        self.renew()
        watched = self._client, weakref.ref(self.future), self.future.key, (self._claim, needs)
        threading.Thread(target=_hold, args=watched, name="daskmr bag", daemon=True).start()
        bag = Bag({self.future.key: self.future}, self.name, 1)
        # Dask drops the futures of a graph that it optimizes, as `to_delayed` does.
        return graphs.layer(
            "lease", [(operator.is_, *graphs.partitions_of(bag), _InDriver(self.future))], [bag]
        )

    def end(self) -> None:
        """Have the files removed now."""
        self.has_ended = True
        for future in self.future, *self._stays.values():
            future.release()
        self._remove()


def _hold(client: Client, future: Callable[[], object], key: Any, held: object) -> None:
    """Keep ``held`` alive until the scheduler forgets ``key``.

    That may be long after its ``future`` has gone, since a persisted Bag does not hold that.
    """
    with suppress(Exception):  # The Client may close at any time.
        while client.status == "running":
            time.sleep(_BAG_POLL_SECONDS)
            if future() is None and client.scheduler:
                states = client.sync(client.scheduler.get_task_status, keys=[key])
                if not any(states.values()):
                    return


def _remove_soon(place: str | None) -> None:
    # The collector may call this in any thread, such as the one that does fsspec's requests.
    if place and threading.current_thread() is threading.main_thread():
        serving.remove(place)
    elif place:
        threading.Thread(target=serving.remove, args=(place,)).start()
