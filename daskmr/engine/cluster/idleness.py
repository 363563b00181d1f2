"""Idle workers on a cluster: telling slow tasks of them, and giving them what those leave."""

from __future__ import annotations

import heapq
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dask.bag.core import Bag
from distributed import Client, Worker

from daskmr.core.parts import write_idle

#: No task could use the news sooner, and a quick stage is over before any is sent.
_PAUSE_SECONDS = 0.08


def send_to_idle_workers(client: Client, bag: Bag) -> None:
    """Suggest a worker for each task of ``bag``, where the fewest are running.

    Dask would queue them all where their code is, and take a second or two to move them on.
    """
    threads, running = client.nthreads(), client.processing()
    loads = [(len(running.get(worker, ())) / count, worker) for worker, count in threads.items()]
    heapq.heapify(loads)
    chosen = {}
    for index in range(bag.npartitions if loads else 0):
        load, worker = loads[0]
        chosen[bag.name, index] = worker
        heapq.heapreplace(loads, (load + 1 / threads[worker], worker))
    if chosen:
        layer = bag.dask.layers[bag.name]
        placing = {"workers": chosen.get, "allow_other_workers": True}
        layer.annotations = {**(layer.annotations or {}), **placing}


def idle_file(worker: Worker, lease: str) -> str:
    """Return where the tasks of a stage find the news on ``worker``."""
    return os.path.join(worker.local_directory, f"idle-{lease}")


def _write(lease: str, share: float, dask_worker: Worker) -> None:
    write_idle(idle_file(dask_worker, lease), share)


@contextmanager
def announcing(client: Client, lease: str, idle_share: Callable[[], float]) -> Iterator[None]:
    """Send ``idle_share()`` to all workers whenever it has changed, while the block runs."""
    over = threading.Event()

    def announce() -> None:
        sent, is_over = 0.0, False
        while not is_over:
            is_over = over.wait(_PAUSE_SECONDS)
            if (share := 0 if is_over else idle_share()) != sent:
                sent = share
                with suppress(Exception):  # The job itself reports a cluster that has gone.
                    client.run(_write, lease, share, on_error="ignore")

    threading.Thread(target=announce, name="daskmr idleness", daemon=True).start()
    try:
        yield
    finally:
        over.set()
