"""What a worker does around each task of a stage."""

from __future__ import annotations

import ctypes
import functools
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, TypeVar

import psutil
from distributed import Reschedule, get_worker

from daskmr.core import mounts
from daskmr.core.records import Split
from daskmr.engine.cluster import events, overflow
from daskmr.engine.cluster.connection import Versions, compare_versions, own_versions
from daskmr.engine.cluster.driver_store import PickledSplit
from daskmr.engine.cluster.fetching import Fetcher
from daskmr.engine.cluster.paths import same_findings
from daskmr.engine.local import guardian
from daskmr.errors import OutputError
from daskmr.memory.blocks import Store
from daskmr.runtime.task import run_task
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.applying import as_in
from daskmr.serialize.settings.script import Script

T = TypeVar("T")

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class _Cancelled(BaseException):
    """Raised in the thread of a task that nobody waits for."""


def _subprocesses_since(moment: float) -> set[psutil.Process]:
    found = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.create_time() > moment - 1:  # Linux gives it up to a second too early.
                found.add(process)
    return found


def _give_back_memory() -> None:
    """Release what the C library has kept of freed blocks, since Dask judges by resident memory."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    if _TRIM and limit and psutil.Process().memory_info().rss > limit / 2:
        _TRIM(0)


@functools.cache
def _keep_dask_off_the_shared_generator() -> None:
    """Give Dask's modules a random generator of their own.

    Its threads draw numbers at any time, to pick a peer or to sample a list. From the generator of
    the ``random`` module, those would shift the seeded stream of a running task.
    """
    own, stand_in = random.Random(), SimpleNamespace(**vars(random))
    drawing = [name for name in random.__all__ if hasattr(own, name)]
    vars(stand_in).update({name: getattr(own, name) for name in drawing})
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("dask", "distributed", "tornado"):
            members = vars(module)
            if members.get("random") is random:
                members["random"] = stand_in
            for function in drawing:
                if members.get(function) is getattr(random, function):
                    members[function] = getattr(own, function)


def until_cancelled(work: Callable[..., T], *arguments: Any) -> T:
    """Do the work of a task, and interrupt it, as Ctrl-C would, if the task is cancelled.

    Dask lets a cancelled task run on, so a mapper that never ends would take a worker for good.
    """
    worker, thread = get_worker(), ctypes.c_ulong(threading.get_ident())
    task = worker.state.tasks[worker.get_current_task()]
    over, lock, began = threading.Event(), threading.Lock(), time.time()

    def watch() -> None:
        while not over.wait(0.1):
            with lock:
                if task.state == "cancelled" and not over.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Cancelled))
                    # Only a task that has the process to itself can tell which are its own.
                    if worker.nanny and len(worker.active_keys) == 1:
                        guardian.end(functools.partial(_subprocesses_since, began))
                    return

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            return work(*arguments)
        finally:
            # An interrupt that was sent before this lands, at the latest, in the call.
            with lock:
                over.set()
    except _Cancelled:
        # The scheduler may have asked for the task again in the meantime.
        raise Reschedule from None


@dataclass
class OnWorker:
    """Runs a task of one job. It takes the positional arguments of ``run_task``."""

    #: The most bytes that a piece of a large output should hold.
    piece_bytes: int
    script: Script
    #: The driver's names for the folder that is mounted on the workers.
    host_folders: tuple[str, ...]
    #: Those of the driver, which makes this object.
    versions: Versions = field(default_factory=own_versions)

    def __call__(self, *arguments: Any) -> list[Any]:
        _give_back_memory()
        _keep_dask_off_the_shared_generator()
        return self._guarded(arguments, get_worker().get_current_task())

    def _guarded(self, arguments: tuple[Any, ...], key: Any) -> list[Any]:
        with RemoteError.errors(), mounts.mounted_from(self.host_folders), same_findings(key):
            # A worker that joined after the job began has not been checked.
            compare_versions(self.versions, own_versions(), f"the worker {get_worker().address}")
            brought, stage = modules.split_off(arguments[0])
            # An error is packed while the user's modules are still there. An interrupt must not
            # land while the settings are being changed, or the worker would keep some of them.
            with as_in(self.script, brought), RemoteError.errors():
                return until_cancelled(self._run, stage, arguments, key)

    def _run(self, stage: bytes, arguments: tuple[Any, ...], key: Any) -> list[Any]:
        worker = get_worker()
        _, spec, partition, inputs, tables = arguments
        at_hand = [] if isinstance(inputs, Fetcher) else inputs
        splits = [str(split) for split in at_hand if isinstance(split, Split)]
        announce = functools.partial(events.announce, spec.title, partition, splits)
        announce()
        with ExitStack() as cleanup:
            folder = _scratch(worker.local_directory)
            cleanup.callback(folder.cleanup)
            if isinstance(inputs, Fetcher):
                store = Store(lambda: folder.name)
                with closing(store):
                    inputs = inputs.fetch(store)
                announce()
            else:
                store, inputs = Store(None), list(map(_unwrapped, inputs))
            # A task that writes the job's output keeps little, which goes straight to the driver.
            inline_bytes = 2**62 if spec.sink else 3 * self.piece_bytes
            spec = replace(spec, shared_folder=folder.name, inline_bytes=inline_bytes)
            [output] = run_task(stage, spec, partition, inputs, tables, worker=str(worker.name))
            store.discard()
            blocks = (block for segment in output.segments for block in segment.blocks)
            if all(isinstance(block.data, bytes) for block in blocks):
                return [output]
            redo = functools.partial(self._guarded, arguments)
            kept = sum(block.nbytes for item in at_hand for block in getattr(item, "blocks", ()))
            large = overflow.set_aside(key, output, folder, self.piece_bytes, redo, kept)
            cleanup.pop_all()
            return [large]


def _unwrapped(item: Any) -> Any:
    """Hand a task the split itself where that is at hand, for the fast paths that look at it."""
    match item:
        case PickledSplit(pieces=[bytes(split)]):
            return split
    return item


def _scratch(parent: str) -> tempfile.TemporaryDirectory[str]:
    # Dask removes the worker's folder, even that of a worker that was killed.
    try:
        return tempfile.TemporaryDirectory(prefix="daskmr-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise OutputError.no_temporary_space(parent, error) from error
