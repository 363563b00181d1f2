"""``dashboard=True``: a cluster on this machine that only this user can reach, kept for later jobs.

A process of its own holds the cluster. Dask starts workers with ``multiprocessing``, which runs
the main script again in each; this way there is none, and the user's needs no guard.

Every user of a machine can connect to its loopback address. So the scheduler, the nannies and the
workers speak TLS, and take only peers with a key that is made for this cluster. A browser has no
such key, so the pages lie under a secret path instead.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import secrets
import signal
import sys
import threading
import warnings
from typing import Any
from urllib.parse import urljoin

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster
from distributed.http import statics
from distributed.worker_memory import parse_memory_limit
from tornado.httputil import HTTPServerRequest
from tornado.routing import AnyMatches, Matcher, Rule, RuleRouter
from tornado.web import Application, RequestHandler

from daskmr.engine.cluster.tls import TidySecurity
from daskmr.engine.local import pool, processes
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import ClusterError
from daskmr.memory.folders import Folder

HOST = "127.0.0.1"
PORT = 8787
_PRELOAD = "daskmr.monitor.preload"

_clients: dict[int, _LocalClient] = {}
_starting = threading.Lock()


class _LocalClient(Client):
    """Starts a cluster, and is its Client."""

    #: Its workers get the script's folder, path and environment, as those of the pool do.
    is_local = True

    def __init__(self, workers: int) -> None:
        settings = {name: dask.config.get(name, {}) for name in ("distributed", "daskmr")}
        settings["temporary-directory"] = dask.config.get("temporary-directory", None)
        self.host = processes.ChildProcess(pool.start_environment(), [], None)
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


def started_client(workers: int | None) -> Client | None:
    """Return the Client that ``local_client`` has made for that size, if it has."""
    return _clients.get(workers or pool.core_count())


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


# The rest runs in the process that holds the cluster.


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("This dashboard is private. Open the link that the job printed.")


class _UnderSecret(Matcher):
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        first = request.path.removeprefix("/").partition("/")[0]
        return {} if secrets.compare_digest(first.encode(), self._secret) else None


class _PrivateScheduler(Scheduler):
    def __init__(self, secret: str, **options: Any) -> None:
        super().__init__(http_prefix=f"/{secret}", **options)
        # A prefix alone would not do: Dask gives it away at / and at /sitemap.json.
        pages = Rule(_UnderSecret(secret), self.http_application)
        # Some of Dask's pages look for its style sheets and scripts outside the prefix.
        others = Rule(AnyMatches(), Application([*statics.routes, (".*", _Refusal)]))
        self.http_server.request_callback = RuleRouter([pages, others])


def _start_cluster(workers: int, settings: dict[str, Any]) -> tuple[str, Security, str]:
    """Start a cluster with the driver's Dask ``settings``. Return its address, key and secret."""
    dask.config.set(settings)
    # Workers unpickle and import what is in their folder, so Dask's shared one will not do.
    folder = temporary_folder()
    dask.config.set(
        {
            "temporary-directory": folder.path,
            # A callback may start processes, as it may on the pool.
            "distributed.worker.daemon": False,
            # Each worker has an HTTP server, which cannot be turned off but need serve nothing.
            "distributed.worker.http.routes": [],
        }
    )
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")
    security = TidySecurity.temporary()  # type: ignore[no-untyped-call]
    secret = secrets.token_hex(16)
    common = {"host": HOST, "port": 0, "protocol": "tls", "security": security}
    port = dask.config.get("daskmr.dashboard-port", PORT)
    scheduler = common | {"secret": secret, "dashboard_address": f"{HOST}:{port}"}
    scheduler["preload"] = [*dask.config.get("distributed.scheduler.preload"), _PRELOAD]
    nanny = common | {
        "nthreads": 1,
        "memory_limit": parse_memory_limit("auto", 1, workers, logger=logging.getLogger(__name__)),
        "dashboard_address": f"{HOST}:0",
        "silence_logs": logging.CRITICAL,
    }
    cluster = SpecCluster(
        {number: {"cls": Nanny, "options": nanny} for number in range(workers)},
        {"cls": _PrivateScheduler, "options": scheduler},
        security=security,
        silence_logs=logging.CRITICAL,
    )
    atexit.register(_stop, cluster, folder)
    # When the driver is killed, this process is already stopping, and should get to finish.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    return cluster.scheduler_address, security, secret


def _stop(cluster: SpecCluster, folder: Folder) -> None:
    async def close_nannies() -> None:
        # Dask would wait five seconds for the tasks of a job that was interrupted.
        closing = (nanny.close(timeout=1) for nanny in cluster.workers.values())
        await asyncio.gather(*closing, return_exceptions=True)

    cluster.sync(close_nannies)
    cluster.close()
    folder.remove()
