"""Running a task under supervision: killing it when a call is stuck, and learning from each death.

``daskmr.runtime.watching.trail`` tells the other half. A task with a time-out is always
supervised, and any other once it has ended two workers. On the pool the driver supervises. A Dask
worker cannot be killed without losing its blocks, so there it supervises a process of its own.

On a cluster the first four deaths are taken for accidents, since Dask counts those. A record is
blamed once it has ended its process twice, or on all its ``retries``, and so are any that equal it.
With a share as ``skip_errors``, a task gives up after 200 deaths.
"""

from __future__ import annotations

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from daskmr.core.records import Split
from daskmr.engine.local import pool, processes, worker
from daskmr.engine.local.processes import ChildProcess, ProcessDied
from daskmr.engine.runner import killed_workers
from daskmr.engine.spooling import temporary_folder
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.watching.trail import Suspect, Trail
from daskmr.serialize import RemoteError
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output

T = TypeVar("T")

#: How long after a time-out the task has to stop the call for itself.
GRACE_SECONDS = 1.0
_LOOK_SECONDS = 0.1
_MOST_DEATHS = 200


def supervised(
    workers: pool.JobWorkers,
    run: Callable[[ChildProcess, TaskSpec], T],
    spec: TaskSpec,
    deaths: int = 0,
) -> T:
    """Have ``run`` do a task in one process after another, until one lives to finish it.

    Raises:
        ProcessDied: so many have died in a row, and no one call has been found to be the cause.
    """
    suspects: dict[int, Suspect] = {}
    follows_all, unexplained_kills = False, 0
    # A task cannot tell when a share of bad records is used up, and every record may crash.
    is_unbounded = isinstance(spec.skip_errors, float)
    with ExitStack() as stack:
        stack.callback((folder := temporary_folder()).remove)
        for _ in range(_MOST_DEATHS) if is_unbounded else count():
            if deaths >= pool.ATTEMPTS:
                break
            follows_all |= deaths >= pool.ACCIDENTS
            trail = Trail(os.path.join(folder.path, os.urandom(8).hex()), follows_all, suspects)
            # Another step may be keeping the interpreter's lock for a long but finite time.
            grace = GRACE_SECONDS * 8 ** max(0, unexplained_kills - 1)
            with workers.taken(is_new=deaths > 0) as process:
                with _watching(trail, process, grace) as killed, suppress(ProcessDied):
                    try:
                        return run(process, replace(spec, trail=trail))
                    finally:
                        if trail.must_retire:
                            processes.retire([process])
                cause = None if killed.is_set() else _cause(process.exit_code)
            deaths, unexplained_kills = deaths + 1, unexplained_kills + killed.is_set()
            follows_all |= killed.is_set()
            for mark in (marks := set(trail.marks())):
                was_alone, earlier = mark < 0 and len(marks) == 1, suspects.get(abs(mark))
                suspects[abs(mark)] = Suspect(1 + (earlier[0] if earlier else 0), was_alone, cause)
                if was_alone and (earlier or killed.is_set()):
                    deaths = unexplained_kills = 0
    raise ProcessDied


def _cause(exit_code: int) -> str:
    with suppress(ValueError):
        return f"signal {signal.Signals(-exit_code).name}"
    return f"exit code {exit_code}"


@contextmanager
def _watching(trail: Trail, process: ChildProcess, grace: float) -> Iterator[threading.Event]:
    """Kill ``process`` if a pulse stops during the block. Give the event that says so."""
    over, killed = threading.Event(), threading.Event()

    def watch() -> None:
        # Looks are counted, and not seconds, which go by while the whole job is suspended too.
        silent: dict[object, float] = {}
        while not over.wait(_LOOK_SECONDS):
            pulses = trail.pulses()
            silent = {key: silent.get(key, -_LOOK_SECONDS) + _LOOK_SECONDS for key in pulses}
            if any(silent[key] > timeout + grace for key, timeout in pulses.items()):
                killed.set()
                processes.kill([process])
                return

    trail.pulses()  # This makes the file.
    (thread := threading.Thread(target=watch, name="daskmr supervisor", daemon=True)).start()
    try:
        yield killed
    finally:
        over.set()
        thread.join()


def run_apart(
    script: Script,
    code: bytes,
    spec: TaskSpec,
    partition: int,
    inputs: list[Any],
    tables: list[Any],
    **named: Any,
) -> list[Output]:
    """In a task of Dask's: do ``worker.run_for`` in a supervised process, which is kept warm.

    Raises:
        RemoteError: the task has failed.
        JobError: it has ended every process, and no one call is the cause.
    """
    if script.connect:
        script = script._replace(connect=partial(worker.relay, script.connect))
    if (beat := spec.heartbeat) and beat.open:
        spec = replace(spec, heartbeat=beat._replace(open=partial(worker.relay, beat.open)))

    def run(process: ChildProcess, spec: TaskSpec) -> Any:
        return process.call(worker.run_for, script, code, spec, partition, inputs, tables, **named)

    with closing(pool.JobWorkers()) as workers:
        try:
            # A task with no time-out is here because some task of its stage has killed workers.
            result: list[Output] | RemoteError = supervised(workers, run, spec, not spec.is_timed)
        except ProcessDied:
            splits = [pickle.loads(item) if isinstance(item, bytes) else item for item in inputs]
            named_splits = [split for split in splits if isinstance(split, Split)]
            raise killed_workers(spec.title, partition, named_splits) from None
    if isinstance(result, RemoteError):
        raise result
    return result
