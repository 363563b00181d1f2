"""The cluster of ``dashboard=True``, in the process that holds it.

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
import warnings
from typing import Any

import dask
from distributed import Nanny, Scheduler, SpecCluster
from distributed.http import statics
from distributed.worker_memory import parse_memory_limit
from tornado.httputil import HTTPServerRequest
from tornado.routing import AnyMatches, Matcher, Rule, RuleRouter
from tornado.web import Application, RequestHandler

from daskmr.engine.cluster.dashboard import Access, add_routes
from daskmr.engine.cluster.tls import TidySecurity
from daskmr.engine.runner import temporary_folder
from daskmr.memory.folders import Folder

HOST = "127.0.0.1"
PORT = 8787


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


def start(workers: int, settings: dict[str, Any]) -> Access:
    """Start a cluster with the driver's Dask ``settings``. It lasts as long as this process."""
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
    add_routes("daskmr.monitor.routes")
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")
    security = TidySecurity.temporary()  # type: ignore[no-untyped-call]
    secret = secrets.token_hex(16)
    common = {"host": HOST, "port": 0, "protocol": "tls", "security": security}
    port = dask.config.get("daskmr.dashboard-port", PORT)
    scheduler = common | {"secret": secret, "dashboard_address": f"{HOST}:{port}"}
    worker = common | {
        "nthreads": 1,
        "memory_limit": parse_memory_limit("auto", 1, workers, logger=logging.getLogger(__name__)),
        "dashboard_address": f"{HOST}:0",
        "silence_logs": logging.CRITICAL,
    }
    cluster = SpecCluster(
        {number: {"cls": Nanny, "options": worker} for number in range(workers)},
        {"cls": _PrivateScheduler, "options": scheduler},
        security=security,
        silence_logs=logging.CRITICAL,
    )
    atexit.register(_stop, cluster, folder)
    # When the driver is killed, this process is already stopping, and should get to finish.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    return Access(cluster.scheduler_address, security, secret)


def _stop(cluster: SpecCluster, folder: Folder) -> None:
    async def close_nannies() -> None:
        # Dask would wait five seconds for the tasks of a job that was interrupted.
        closing = (nanny.close(timeout=1) for nanny in cluster.workers.values())
        await asyncio.gather(*closing, return_exceptions=True)

    cluster.sync(close_nannies)
    cluster.close()
    folder.remove()
