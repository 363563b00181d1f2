"""The process that holds the cluster of ``dashboard=True``, until its standard input closes."""

from __future__ import annotations

import asyncio
import logging
import pickle
import signal
import sys
import warnings
from typing import Any

HOST = "127.0.0.1"
PORT = 8787


async def _close(nannies: list[Any]) -> None:
    # Dask would wait five seconds for the tasks of a job that was interrupted.
    await asyncio.gather(*(nanny.close(timeout=1) for nanny in nannies), return_exceptions=True)


def main() -> None:
    """Start the cluster that standard input describes, and write its address to a file."""
    # Ctrl-C reaches every process of the terminal, and it is the driver that ends the job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import dask
    from distributed import LocalCluster

    from daskmr.engine.dashboard import add_routes

    workers, answer, settings = pickle.load(sys.stdin.buffer)
    dask.config.set(settings)
    # A callback may start processes, as it may on the pool.
    dask.config.set({"distributed.worker.daemon": False})
    add_routes("daskmr.monitor.routes")
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=HOST,
        dashboard_address=f"{HOST}:{dask.config.get('daskmr.dashboard-port', PORT)}",
        worker_dashboard_address=f"{HOST}:0",
        silence_logs=logging.CRITICAL,
    ) as cluster:
        draft = answer.with_suffix(".draft")
        draft.write_text(cluster.scheduler_address)
        draft.replace(answer)
        sys.stdin.buffer.read()
        cluster.sync(_close, list(cluster.workers.values()))


if __name__ == "__main__":
    main()
