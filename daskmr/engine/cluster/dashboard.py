"""``dashboard=True``: a cluster on this machine that only this user can reach, kept for later jobs.

A process of its own holds the cluster. Dask starts workers with ``multiprocessing``, which runs
the main script again in each; this way there is none, and the user's needs no guard.
"""

from __future__ import annotations

import atexit
import sys
import threading
from typing import Any, NamedTuple
from urllib.parse import urljoin

import dask
from distributed import Client, Security

from daskmr.engine.local import pool, processes, worker
from daskmr.errors import ClusterError

_ROUTES = "distributed.scheduler.http.routes"

_clients: dict[int, _LocalClient] = {}
_starting = threading.Lock()


def add_routes(module: str) -> None:
    """Have this process's schedulers serve the routes of ``module``, as well as their others."""
    if module not in (modules := dask.config.get(_ROUTES)):
        dask.config.set({_ROUTES: [*modules, module]})


class Access(NamedTuple):
    """What it takes to reach the cluster."""

    address: str
    security: Security
    #: The first part of the path of each page.
    secret: str


def _start_cluster(workers: int, settings: dict[str, Any]) -> Access:
    from daskmr.engine.cluster.dashboard_host import start

    return start(workers, settings)


class _LocalClient(Client):
    """Starts a cluster, and is its Client."""

    #: Its workers get the script's folder, path and environment, as those of the pool do.
    is_local = True

    def __init__(self, workers: int) -> None:
        settings = {name: dask.config.get(name, {}) for name in ("distributed", "daskmr")}
        settings["temporary-directory"] = dask.config.get("temporary-directory", None)
        self.host = processes.Process(worker.start_environment(), [], None)
        try:
            address, security, self._secret = self.host.call(_start_cluster, workers, settings)
        except Exception as error:
            processes.close([self.host])
            raise ClusterError("the local cluster for dashboard=True did not start") from error
        super().__init__(address, security=security, set_as_default=False)  # type: ignore[no-untyped-call]
        atexit.register(self.close)

    @property
    def dashboard_link(self) -> str:
        return urljoin(super().dashboard_link, f"{self._secret}/status")


def local_client(workers: int | None) -> Client:
    """Return a Client of the local cluster of that size, which is started if need be."""
    count = workers or pool.core_count()
    with _starting:
        known = _clients.get(count)
        if known is None or known.status != "running" or not known.host.is_ready():
            processes.close([known.host] if known else [])
            _clients[count] = _LocalClient(count)
    return _clients[count]


def print_links(client: Client | None) -> None:
    """Say where a job that runs on ``client`` can be watched."""
    if client is None:
        print("daskmr: this job runs in the calling process, so has no dashboard", file=sys.stderr)
        return
    try:
        status = client.dashboard_link
    except KeyError:
        print("daskmr: this cluster has no dashboard", file=sys.stderr)
        return
    print(f"Dask dashboard: {status}\ndaskmr jobs:    {urljoin(status, 'daskmr')}", file=sys.stderr)
