"""Reaching a cluster and waiting for it, with a plain error for each way that those can fail.

On a cluster that adapts, a stage has a task for every worker that may start, and at least 32. Given
only an address, a job takes a cluster that has no workers at first to be one that adapts.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import math
import re
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, Security
from distributed.comm import core

from daskmr.core.version import __version__
from daskmr.engine.cluster import events
from daskmr.engine.runner import killed_workers
from daskmr.errors import ClusterError, PlanError, shorten
from daskmr.serialize import RemoteError

#: ``sys.hexversion``, and daskmr's version. Callbacks travel as bytecode, so both must match.
Versions = tuple[int, str]

_TIMEOUTS = {"connect": "5s", "worker": "60s"}
# Dask warns of another patch release, which is harmless. Any greater difference is refused below.
_ONLY_PYTHON_DIFFERS = r"Mismatched versions found\s+(.+\n){3}\| python .+\n[-+]+\s*$"
#: The fewest tasks for a cluster that may grow, so that some are left when new workers arrive.
_TASKS_TO_GROW = 32

_opened: dict[str, Client] = {}
_opening = threading.Lock()
_checked: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()
#: The most workers that each adaptive cluster may have.
_maximum: weakref.WeakKeyDictionary[Client, float] = weakref.WeakKeyDictionary()


def _timeout(kind: str) -> float:
    """Return the seconds to wait to ``"connect"``, or for a ``"worker"`` that should come."""
    return float(parse_timedelta(dask.config.get(f"daskmr.{kind}-timeout", _TIMEOUTS[kind])))


def connect(given: Any) -> Client:
    """Return a Client for ``client=``. One that is opened here serves later jobs too."""
    client = _client_for(given)
    # Dask has no public way to ask a cluster whether it adapts, so a test pins this one.
    if adaptive := getattr(client.cluster or given, "_adaptive", None):
        _maximum[client] = adaptive.maximum
    return client


def _client_for(given: Any) -> Client:
    if isinstance(given, Client):
        if given.asynchronous:
            raise PlanError("a job waits for its tasks, so its Client cannot be asynchronous")
        if given.status == "connecting":
            raise _lost(given)
        if given.status != "running":
            raise ClusterError(f"the Client is {given.status}; open a new one")
        return given
    address = getattr(given, "scheduler_address", given)
    if not isinstance(address, str):
        raise PlanError(
            'client= takes a Dask Client, a cluster or an address such as "tcp://127.0.0.1:8786", '
            f"got {shorten(given)}"
        )
    with _opening:
        for stale in [name for name, client in _opened.items() if client.status != "running"]:
            _close(_opened.pop(stale))
        if address not in _opened:
            _opened[address] = _open(address, getattr(given, "security", None))
        return _opened[address]


async def _probe(address: str, security: Security, seconds: float) -> None:
    # Dask's own timeout does not cover a port that accepts the call and then says nothing.
    async with asyncio.timeout(seconds + 0.5):
        comm = await core.connect(address, seconds, **security.get_connection_args("client"))
    await comm.close()


def _open(address: str, security: Security | None) -> Client:
    try:
        if not dask.config.get("distributed.client.security-loader"):
            probe = _probe(address, security or Security(), _timeout("connect"))
            with ThreadPoolExecutor(1) as thread:  # In a notebook, this one has a loop already.
                thread.submit(asyncio.run, probe).result()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _ONLY_PYTHON_DIFFERS)
            return Client(address, security=security, set_as_default=False, name="daskmr")
    except Exception as error:  # Each protocol fails in ways of its own.
        if address.startswith("tls://"):
            advice = "and that the certificates in Dask's distributed.comm.tls settings are its own"
        else:
            advice = "and that this is its port (usually 8786, not the dashboard's 8787)"
        cause = error.__cause__ or error
        while cause.__cause__:
            cause = cause.__cause__
        raise ClusterError(
            f"cannot reach a Dask scheduler at {address} ({str(cause) or 'no answer'}). "
            f"Check that it is running, {advice}"
        ) from None


def _close(client: Client) -> None:
    # One whose scheduler has gone is trying to reconnect, and would log that as a failure.
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with suppress(OSError):
            client.close(timeout=2)
    finally:
        logger.disabled = was_disabled


@atexit.register
def _close_all() -> None:
    while _opened:
        _close(_opened.popitem()[1])


def _lost(client: Client) -> ClusterError:
    """Return the error for a Client whose scheduler has gone."""
    where = f" at {client.scheduler.address}" if client.scheduler else ""
    return ClusterError(f"the connection to the scheduler{where} was lost")


def address_of(client: Client) -> str:
    """Return the address of the scheduler, as the Client was given it."""
    if client.status == "connecting":
        raise _lost(client)
    if client.status != "running" or client.scheduler is None:
        raise ClusterError(
            f"the Client is {client.status}. A large Result stays on the cluster, so read it "
            "before its Client closes, or run its job with output="
        )
    return str(client.scheduler.address)


def ready_workers(client: Client) -> dict[str, Any]:
    """Return the scheduler's facts about each worker, once there is one that can run tasks."""
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    if not workers:
        # An adaptive cluster starts workers only when it has something to do.
        demand = client.submit(int, pure=False)
        patience = max(_timeout("connect"), _timeout("worker") if client in _maximum else 0)
        with suppress(TimeoutError):
            demand.result(patience)
            _maximum.setdefault(client, math.inf)
        demand.release()
        workers = client.scheduler_info(n_workers=-1)["workers"]
    if not workers:
        address = address_of(client)
        # Without --host, a worker takes commands from every network, wherever its scheduler is.
        host = " --host 127.0.0.1" if re.search(r"//(127\.|localhost:)", address) else ""
        raise ClusterError(
            f"the cluster at {address} has no workers. Start one with `dask worker {address} "
            f"--nthreads 1{host}`, or wait longer for one by setting "
            "DASK_DASKMR__CONNECT_TIMEOUT=120s"
        )
    if not workers.keys() <= _checked.get(client, set()):
        _check_versions(client)
        _checked[client] = set(workers)
    return workers


def slots(client: Client, workers: Collection[Any]) -> int:
    """Return how many tasks a stage needs, to keep ``workers`` and those that may join them busy.

    An adaptive cluster starts no more workers than there are tasks waiting.
    """
    threads: int = sum(worker["nthreads"] for worker in workers)
    maximum = _maximum.get(client, 0)
    if maximum <= len(workers):
        return threads
    when_grown = int(threads / len(workers) * maximum) if maximum < math.inf else threads
    return max(when_grown, _TASKS_TO_GROW)


def adapts(client: Client) -> bool:
    """Tell whether the cluster is known to start and retire workers by itself."""
    return client in _maximum


def own_versions() -> Versions:
    """Return the versions of this process."""
    return sys.hexversion, __version__


def _ask_all(client: Client, name: str) -> dict[str, Any]:
    """Return an attribute of a module in each process, or None where it is not installed."""
    # Only a function of the standard library is sure to load in another version of Python.
    answers = {"the scheduler": None}
    with suppress(ImportError):
        answers["the scheduler"] = client.run_on_scheduler(resolve_name, name)
    for address, answer in client.run(resolve_name, name, on_error="return").items():
        if not isinstance(answer, OSError):  # That worker has just left.
            answers[f"the worker {address}"] = None if isinstance(answer, Exception) else answer
    return answers


def _check_versions(client: Client) -> None:
    packages = _ask_all(client, "daskmr.core.version:__version__")
    for who, hexversion in _ask_all(client, "sys:hexversion").items():
        if who in packages:
            compare_versions(own_versions(), (hexversion, packages[who]), who)


def compare_versions(driver: Versions, other: Versions, who: str) -> None:
    """Refuse to go on unless ``who``, a process of the cluster, has the driver's versions."""
    here, there = (f"{number >> 24}.{number >> 16 & 0xFF}" for number, _ in (driver, other))
    if here != there:
        raise ClusterError(
            f"{who} runs Python {there} and this program runs {here}, and functions cannot "
            f"travel between the two. Use Python {there} here, or {here} there; with "
            f"Compose: PYTHON_VERSION={here} docker compose up -d --build"
        )
    if other[1] != driver[1]:
        has = f"daskmr {other[1]}" if other[1] else "no daskmr"
        raise ClusterError(
            f"{who} has {has} and this program has {driver[1]}. Install that version on the "
            "scheduler and on every worker; with Compose: docker compose up -d --build"
        )


@contextmanager
def awaiting(client: Client, futures: Sequence[Future[Any]]) -> Iterator[None]:
    """Let the block wait for ``futures``. It cannot wait for ever, and its errors are daskmr's."""
    address, patience = address_of(client), _timeout("worker")
    over, gave_up = threading.Event(), threading.Event()

    def cancel_without_workers() -> None:
        last_seen = time.monotonic()
        # Whatever goes wrong with the connection reaches the thread that waits, too.
        with suppress(Exception):
            while not gave_up.is_set() and not over.wait(min(1, patience / 4)):
                if client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > patience:
                    gave_up.set()
                    client.cancel(futures)

    threading.Thread(target=cancel_without_workers, daemon=True).start()
    try:
        yield
    except RemoteError as remote:
        error = remote.open()
        raise error from error.__cause__
    except KilledWorker as death:
        if started := events.last_started(client, death):
            raise killed_workers(*started) from None
        raise ClusterError(f"workers keep dying at {address}; see their logs") from death
    except (CancelledError, OSError) as error:
        if gave_up.is_set():
            raise ClusterError(
                f"the cluster at {address} lost all its workers, and none came back in "
                f"{patience:g} s; see their logs. DASK_DASKMR__WORKER_TIMEOUT sets the wait"
            ) from None
        if client.status != "running":
            raise _lost(client) from None
        if isinstance(error, CancelledError):
            raise ClusterError(f"the job's tasks were cancelled at {address}: {error}") from None
        raise
    finally:
        over.set()
