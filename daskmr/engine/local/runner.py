"""Running on this machine: in the calling process, or on the pool.

Dask's local scheduler runs the graph in the driver. Blocks wait in files, so what it moves
through ``foldby`` and ``groupby`` is references. With a pool it runs on threads, and each task
of a stage hands its work to a worker process and waits.
"""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any

import dask.local
import dask.multiprocessing
import dask.threaded
from dask.bag.core import Bag

from daskmr.core.records import Source
from daskmr.engine import graphs
from daskmr.engine.local import pool, worker
from daskmr.engine.local.worker import run_here
from daskmr.engine.runner import Runner, StageOutput, budget_from, killed_workers, temporary_folder
from daskmr.errors import JobError
from daskmr.io.sources.memory import Blocks
from daskmr.memory.blocks import Store
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder
from daskmr.memory.limits import machine_memory
from daskmr.options import Options
from daskmr.plan.sizing import Sizing
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import dump_code, dump_data, load_code
from daskmr.serialize.settings.applying import kept_from_the_script
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output, Summary, blocks_of


class InProcess(Runner):
    """Runs one task after another in the calling thread, with the callbacks themselves."""

    call: _Call

    def __init__(self, options: Options, slots: int = 1) -> None:
        super().__init__()
        budget = budget_from(options.memory, machine_memory() // 2 // slots)
        self.sizing = Sizing(slots, budget, options.partitions, on_disk=True)
        self._finished: Callable[[Summary], None] = lambda summary: None
        self._summaries: dict[int, Summary] = {}
        self._reporting = threading.Lock()
        self.call = _Call(self)

    def __str__(self) -> str:
        return "this process"

    def ship(self, stage: Stage) -> Any:
        return stage

    def stage_folder(self) -> Folder:
        return temporary_folder()

    def place(self, source: Source, count: int) -> list[Any]:
        return list(source.splits(count))

    def run(self, *arguments: Any) -> list[Output]:
        """Run one task."""
        with kept_from_the_script():
            return run_here(*arguments)

    def report(self, outputs: list[Output]) -> list[Output]:
        """Pass on the summary of a finished task."""
        summary = outputs[0].summary
        with self._reporting:
            self._summaries[summary.metrics.partition] = summary
            self._finished(summary)
        return outputs

    def hold(
        self, bag: Bag, spec: TaskSpec, finished: Callable[[Summary], None], foreign: bool
    ) -> tuple[Bag, list[Summary]]:
        self._finished, self._summaries = finished, {}
        outputs = self._compute(bag, foreign)
        held = graphs.data_layer(f"{spec.title} output", [[output] for output in outputs])
        return held, [self._summaries[partition] for partition in range(len(outputs))]

    def _compute(self, bag: Bag, foreign: bool) -> list[Output]:
        waiting: list[tuple[Any, ...]] = []
        self.call.waiting = None if foreign else waiting
        outputs: list[Output] = bag.compute(scheduler=dask.local.get_sync, optimize_graph=foreign)
        self.call.waiting = None
        # Dask has gathered each task's input, in an order of its own. The callbacks may share
        # variables, so the tasks run in the order of their partitions, which is the third argument.
        for arguments in sorted(waiting, key=itemgetter(2)):
            outputs += self.call(*arguments)
        return outputs

    def keep(self, held: StageOutput, numbered: bool = False) -> Source:
        outputs = held.bag.compute(scheduler=dask.local.get_sync, optimize_graph=False)
        segments = (segment for output in outputs for segment in output.segments)
        return Blocks(blocks_of(segments), held.folder, numbered)


class _Call:
    """Runs a task for a runner. A copy that has been sent to a worker runs it there."""

    def __init__(self, runner: InProcess) -> None:
        self._runner = runner
        #: If this is a list, the arguments of each task go here, to be run later.
        self.waiting: list[tuple[Any, ...]] | None = None

    def __call__(self, *arguments: Any) -> list[Output]:
        if self.waiting is not None:
            self.waiting.append(arguments)
            return []
        return self._runner.report(self._runner.run(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (run_here,)


class OnPool(InProcess):
    """Runs tasks in worker processes."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, options.workers or pool.core_count())
        connect = functools.partial(worker.line_to, self.open_inbox())
        self.script = Script.here(local=True, connect=connect)
        self._lease = pool.Lease()
        # The lease ends first, which frees the threads that wait for its workers.
        self._threads = self.cleanup.enter_context(ThreadPoolExecutor(self.sizing.slots))
        self.cleanup.callback(self._lease.end)

    def __str__(self) -> str:
        return f"{self.sizing.slots} local worker processes"

    def ship(self, stage: Stage) -> Any:
        code = Runner.ship(self, stage)
        if len(code) <= INLINE_BYTES:
            return code
        folder = temporary_folder()
        self.cleanup.callback(folder.remove)
        store = Store(lambda: folder.path)
        try:
            return store.keep(code)
        finally:
            store.close()

    def place(self, source: Source, count: int) -> list[Any]:
        return [dump_data(split) for split in source.splits(count)]

    def _on_a_worker(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        return self._lease.call(worker.call, self.script, fn, *arguments)

    def run(self, *arguments: Any) -> list[Output]:
        try:
            outputs: list[Output] = self._on_a_worker(run_here, *arguments)
        except pool.WorkerDied:
            _, spec, partition, inputs, _ = arguments
            splits = [pickle.loads(item) for item in inputs if isinstance(item, bytes)]
            raise killed_workers(spec, partition, splits) from None
        return outputs

    def _compute(self, bag: Bag, foreign: bool) -> list[Output]:
        if not foreign:
            get = functools.partial(dask.threaded.get, pool=self._threads)
            outputs: list[Output] = bag.compute(scheduler=get, optimize_graph=False)
            return outputs
        # The user's own tasks belong in the workers too, so the whole graph goes there.
        get = functools.partial(
            dask.multiprocessing.get,
            pool=_Submitter(self._threads, self._on_a_worker, self.sizing.slots),
            chunksize=1,
            func_dumps=dump_code,
            func_loads=load_code,
        )
        try:
            return [self.report([output])[0] for output in bag.compute(scheduler=get)]
        except pool.WorkerDied:
            raise JobError("every worker that computed the Dask collection died") from None


class _Submitter:
    """The pool, in the shape that Dask's process scheduler asks for."""

    def __init__(self, threads: ThreadPoolExecutor, call: Callable[..., Any], slots: int) -> None:
        self._threads = threads
        self._call = call
        self._max_workers = slots

    def submit(self, fn: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(self._call, fn, *arguments)
