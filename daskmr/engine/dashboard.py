"""``dashboard=True``: a cluster on this machine's loopback address, kept for later jobs.

A process of its own holds the cluster. Dask starts workers with ``multiprocessing``, which runs
the main script again in each; this way that script is ours, and the user's needs no guard.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

import dask
from distributed import Client, WorkerPlugin

from daskmr.engine import pool, worker
from daskmr.engine.runner import temporary_folder
from daskmr.errors import ClusterError

_ROUTES = "distributed.scheduler.http.routes"
_START_SECONDS = 120
_STOP_SECONDS = 10

_clients: dict[int, Client] = {}
_starting = threading.Lock()


def add_routes(module: str) -> None:
    """Have this process's schedulers serve the routes of ``module``, as well as their others."""
    if module not in (modules := dask.config.get(_ROUTES)):
        dask.config.set({_ROUTES: [*modules, module]})


class _LikeTheDriver(WorkerPlugin):
    """Gives the workers the driver's folder, path and environment, as they are now."""

    name = "daskmr-surroundings"

    def __init__(self) -> None:
        self._surroundings = worker.Surroundings.here()

    def setup(self, worker: object) -> None:
        _enter(self._surroundings)


def _enter(surroundings: worker.Surroundings) -> None:
    worker.call(surroundings, int)


def _stop(host: subprocess.Popen[bytes]) -> None:
    assert host.stdin is not None
    with suppress(OSError):
        host.stdin.close()
    try:
        host.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        host.kill()
        host.wait()


def _start(workers: int) -> Client:
    folder = temporary_folder()
    answer = Path(folder.path, "address")
    host = subprocess.Popen(
        [sys.executable, "-P", "-m", "daskmr.engine.dashboard_host"],
        stdin=subprocess.PIPE,
        env=worker.Surroundings.here().environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    atexit.register(_stop, host)
    assert host.stdin is not None
    settings = {name: dask.config.get(name, {}) for name in ("distributed", "daskmr")}
    settings["temporary-directory"] = dask.config.get("temporary-directory", None)
    pickle.dump((workers, answer, settings), host.stdin)
    host.stdin.flush()
    deadline = time.monotonic() + _START_SECONDS
    while not answer.exists():
        if host.poll() is not None or time.monotonic() > deadline:
            _stop(host)
            raise ClusterError("the local cluster for dashboard=True did not start; see above")
        time.sleep(0.02)
    client = Client(answer.read_text(), set_as_default=False)
    atexit.register(client.close)
    return client


def local_client(workers: int | None) -> Client:
    """Return a Client of the local cluster of that size, which is started if need be."""
    count = workers or pool.core_count()
    with _starting:
        if count not in _clients or _clients[count].status != "running":
            _clients[count] = _start(count)
    _clients[count].register_plugin(_LikeTheDriver())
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
