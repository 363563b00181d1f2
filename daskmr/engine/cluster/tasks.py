"""What a worker does around each task of a stage."""

from __future__ import annotations

import ctypes
import functools
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import field, replace
from types import SimpleNamespace
from typing import Any, TypeVar

import psutil
from distributed import Reschedule, Status, get_worker, secede

from daskmr.core import mounts
from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Split
from daskmr.engine.cluster import events
from daskmr.engine.cluster.allocator import reusing_memory
from daskmr.engine.cluster.connection import Versions, compare_versions, own_versions
from daskmr.engine.cluster.driver_store import PickledSplit
from daskmr.engine.cluster.holders import UrlHolder, WorkerHolder
from daskmr.engine.cluster.idleness import idle_file
from daskmr.engine.cluster.paths import require_same_findings
from daskmr.engine.cluster.serving import BlockServer, is_url
from daskmr.engine.local import guardian
from daskmr.errors import OutputError
from daskmr.io.files.pinning import collecting_findings
from daskmr.io.objects import BlockSplit
from daskmr.memory.blocks import BlockFile, Holder, LostBlocks, Store
from daskmr.memory.downloading import download, ranges_by_file
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.task import run_task
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.applying import as_in
from daskmr.serialize.settings.script import PER_WORKER, THIS_PROCESS, Script
from daskmr.shuffle.segments import Output, Segment

T = TypeVar("T")


class _Cancelled(BaseException):
    """Raised in the thread of a task that nobody waits for."""


def _subprocesses_since(moment: float) -> set[psutil.Process]:
    found = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.create_time() > moment - 1:  # Linux gives it up to a second too early.
                found.add(process)
    return found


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


def until_cancelled(work: Callable[..., T], *arguments: Any, ends_subprocesses: bool = True) -> T:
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
                    running = worker.active_keys - {each.key for each in worker.state.long_running}
                    if ends_subprocesses and worker.nanny and len(running) == 1:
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


def stay() -> None:
    """Keep this worker from counting as idle, without taking a thread, until that is cancelled."""

    def wait() -> None:
        while worker.status in (Status.running, Status.paused):
            time.sleep(0.1)

    worker = get_worker()
    secede()
    until_cancelled(wait, ends_subprocesses=False)


@lazy_dataclass(frozen=True)
class OnWorker:
    """Runs a task of one stage. It takes the positional arguments of ``run_task``."""

    script: Script
    #: The driver's names for the folder that is mounted on the workers.
    host_folders: tuple[str, ...]
    #: The id of the driver's Client.
    client: str
    #: The ``scratch=`` option.
    scratch: str | None
    #: The name of the stage's lease, and of the folder for its blocks.
    lease: str = ""
    #: For each task that has run before, what it found then.
    findings: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    #: Whether the stage has killed workers, so that each task must have a process of its own.
    is_suspected: bool = False
    #: Those of the driver, which makes this object.
    versions: Versions = field(default_factory=own_versions)

    def __call__(self, code: bytes, spec: TaskSpec, partition: int, *inputs: Any) -> list[Output]:
        _keep_dask_off_the_shared_generator()
        with RemoteError.errors(), mounts.mounted_from(self.host_folders):
            # A worker that joined after the job began has not been checked.
            compare_versions(self.versions, own_versions(), f"the worker {get_worker().address}")
            is_apart = spec.is_timed or self.is_suspected
            brought, stage = ({}, code) if is_apart else modules.split_off(code)
            # An error is packed while the user's modules are still there. An interrupt must not
            # land while the settings are being changed, or the worker would keep some of them.
            settings = nullcontext() if is_apart else as_in(self.script, brought)
            run = self._run_apart if is_apart else run_task
            try:
                with collecting_findings() as found, settings, RemoteError.errors():
                    # A supervisor ends its own child, and the worker's others must stay.
                    arguments = run, stage, spec, partition, *inputs
                    output = until_cancelled(self._run, *arguments, ends_subprocesses=not is_apart)
            finally:
                if is_apart or (PER_WORKER in sys.modules and self.script.driver != THIS_PROCESS):
                    from daskmr.engine.cluster.drivers import Drivers

                    Drivers.follow(get_worker(), self.client, self.script.driver)
            found |= output.findings
            require_same_findings(found, self.findings.get(partition))
            return [replace(output, findings=found)]

    def _run_apart(self, *arguments: Any, worker: str, spill: str) -> list[Output]:
        from daskmr.engine.local.supervising import run_apart

        code, spec, partition, inputs, tables = arguments
        with closing(Store(lambda: spill)) as store:
            inputs = [i.kept_in(store) if isinstance(i, PickledSplit) else i for i in inputs]
        named = {"worker": worker, "spill": spill, "host_folders": self.host_folders}
        return run_apart(self.script, code, spec, partition, inputs, tables, **named)

    def _run(
        self,
        run: Callable[..., list[Output]],
        stage: bytes,
        spec: TaskSpec,
        partition: int,
        inputs: list[Any],
        tables: list[Any],
    ) -> Output:
        worker, key = get_worker(), (self.lease, 0)
        splits = [str(split) for split in inputs if isinstance(split, Split)]
        events.announce(spec.title, partition, splits)
        server, scratch = BlockServer.of(worker), self.scratch
        holder: Holder = WorkerHolder(worker.address, self.client)
        if scratch and is_url(scratch):
            holder, scratch = UrlHolder(f"{scratch}/{self.lease}"), None
        if spec.stopping:
            stopping = spec.stopping._replace(idle_file=idle_file(worker, self.lease))
            spec = replace(spec, stopping=stopping)
        if spec.sink:  # Such a task keeps few pairs, which go straight to the driver.
            spec = replace(spec, shared_folder=None)
        else:
            path = os.path.join(scratch or worker.local_directory, self.lease)
            spec = replace(spec, shared_folder=server.folder(key, path), holder=holder)
        with (
            _private_folder(worker.local_directory) as folder,
            _at_hand([inputs, *tables], folder, spec.budget) as (inputs, *tables),
            reusing_memory(),
        ):
            arguments = stage, spec, partition, inputs, tables
            [output] = run(*arguments, worker=str(worker.name), spill=folder)
        if output.file and isinstance(holder, UrlHolder):
            holder.upload(output.file)
            server.lease(key, holder.url)
        elif output.file:
            server.publish(key, output.file)
        return output


@contextmanager
def _at_hand(lists: list[Any], folder: str, budget: int) -> Iterator[list[Any]]:
    """Give lists of splits or segments, with each block in a file that this worker can read."""
    items = (item for each in lists for item in each or ())
    wanted = ranges_by_file(block for item in items for block in getattr(item, "blocks", ()))
    with closing(Store(lambda: folder)) as store:
        copies = download(wanted, store, budget)
    seen = [file for file, ranges in wanted.items() if ranges[0] not in copies]

    def moved(item: Any) -> Any:
        if copies and isinstance(item, Segment | BlockSplit):
            return replace(item, blocks=list(map(copies.find, item.blocks)))
        return _unwrapped(item)

    try:
        yield [each and list(map(moved, each)) for each in lists]
    except Exception:
        _require_still_there(seen)
        raise
    # A callback may have caught the error of a file that went while it was being read.
    _require_still_there(seen)


def _require_still_there(files: list[BlockFile]) -> None:
    if gone := [file for file in files if not os.path.exists(file.path)]:
        raise LostBlocks((file.id for file in gone), f"{gone[0].path} was removed") from None


def _unwrapped(item: Any) -> Any:
    """Hand a task the split itself where that is at hand, for the fast paths that look at it."""
    match item:
        case PickledSplit(pieces=[bytes(split)]):
            return split
    return item


def _private_folder(parent: str) -> tempfile.TemporaryDirectory[str]:
    # Dask removes the worker's folder, even that of a worker that was killed.
    try:
        return tempfile.TemporaryDirectory(
            prefix="daskmr-task-", dir=parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise OutputError.no_temporary_space(parent, error) from error
