"""Running on this machine: in the calling process, or on the pool.

Dask's local scheduler runs the graph in the driver. Blocks wait in files, so what it moves
through ``foldby`` and ``groupby`` is references. With a pool it runs on threads, and each task
of a stage hands its work to a worker process and waits.
"""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import dask.local
import dask.multiprocessing
import dask.threaded
from dask.bag.core import Bag

from daskmr.core.parts import write_idle
from daskmr.core.records import Source
from daskmr.engine import graphs
from daskmr.engine.balancing import Tasks
from daskmr.engine.local import pool, worker
from daskmr.engine.local.processes import ProcessDied
from daskmr.engine.runner import Outputs, Runner, StageOutput, StageTasks, killed_workers
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import JobError
from daskmr.io.objects import Blocks
from daskmr.memory.blocks import Store
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder
from daskmr.memory.limits import machine_memory
from daskmr.options import Options
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import dump_code, dump_data, load_code
from daskmr.serialize.settings.applying import kept_from_the_script
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output, Summary, blocks_of


class InProcess(Runner):
    """Runs one task after another in the calling thread, with the callbacks themselves."""

    def __init__(self, options: Options, slots: int = 1) -> None:
        super().__init__(options, slots, machine_memory() // 2 // slots)
        # Blocks on this machine outlive a worker anyway, so a URL would only slow the job.
        scratch = options.scratch_place()
        self._scratch = None if scratch and "://" in scratch else scratch

    def __str__(self) -> str:
        return "this process"

    def code_layer(self, title: str, stage: Stage) -> Bag:
        return graphs.data_layer(title, [stage])

    def stage_folder(self) -> Folder:
        return temporary_folder(self._scratch)

    def splits(self, source: Source, count: int) -> list[Any]:
        return list(source.splits(count))

    def run_stage(self, tasks: StageTasks, finished: Callable[[Summary], None]) -> Outputs:
        # Stage 0 computes a Dask collection of the user's, so its graph has the user's tasks too.
        compute = self._compute if tasks.spec.stage else self._compute_collection
        compute(tasks, tasks.schedule.begin(finished))
        return Outputs([output for _, output in tasks.schedule.end()])

    def _compute(self, tasks: StageTasks, first: Tasks) -> None:
        # Dask runs tasks in an order of its own. The callbacks may share variables, so Dask only
        # gathers each partition's arguments, and the tasks then run in the order of the input.
        gathered = tasks.calling(lambda *arguments: [arguments])
        # `compute` would first tokenize and simplify the graph, which a small job would notice.
        keys = [(gathered.name, partition) for partition in range(tasks.inputs.count)]
        calls = dask.local.get_sync(dict(gathered.dask), keys)
        waiting = [*reversed(first.items())]
        while waiting:
            number, part = waiting.pop()
            [(code, _, _, *reading)] = calls[part.partition]
            output = self._run_task(code, tasks.spec_of(part), number, *reading)
            waiting += reversed(tasks.schedule.take(number, output).items())

    def _compute_collection(self, tasks: StageTasks, first: Tasks) -> None:
        def run(*arguments: Any) -> list[Any]:
            tasks.schedule.take(arguments[2], self._run_task(*arguments))
            return []

        tasks.calling(run).compute(scheduler=dask.local.get_sync)

    def _run_task(self, *arguments: Any) -> Output:
        with kept_from_the_script():
            return worker.run_here(*arguments)[0]

    def as_source(self, output: StageOutput, numbered: bool = False) -> Source:
        segments = (segment for each in output.outputs.outputs for segment in each.segments)
        return Blocks(blocks_of(segments), output.folder, numbered)


class OnPool(InProcess):
    """Runs tasks in worker processes."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, options.workers or pool.core_count())
        connect = partial(worker.sender_to, self._open_inbox())
        self.script = Script.here(local=True, connect=connect)
        self._threads = self.cleanup.enter_context(ThreadPoolExecutor(self.sizing.slots))
        # This is closed first, which frees the threads that wait for its workers.
        self._workers = self.cleanup.enter_context(closing(pool.JobWorkers()))

    def __str__(self) -> str:
        return f"{self.sizing.slots} local worker processes"

    def code_layer(self, title: str, stage: Stage) -> Bag:
        code = self._serialized(stage)
        if len(code) <= INLINE_BYTES:
            return graphs.data_layer(title, [code])
        folder = temporary_folder()
        self.cleanup.callback(folder.remove)
        with closing(Store(lambda: folder.path)) as store:
            return graphs.data_layer(title, [store.keep(code)])

    def splits(self, source: Source, count: int) -> list[Any]:
        return [dump_data(split) for split in source.splits(count)]

    def _compute(self, tasks: StageTasks, first: Tasks) -> None:
        """Have Dask run the ``first`` tasks. Any further ones queue for the same threads."""
        schedule, stopping, lock = tasks.schedule, tasks.spec.stopping, threading.Lock()
        further, failures = list[Future[None]](), list[BaseException]()
        idle_file = os.path.join(tasks.spec.shared_folder or "", "idle") if stopping else ""
        if stopping:
            tasks.spec = replace(tasks.spec, stopping=stopping._replace(idle_file=idle_file))
            write_idle(idle_file, schedule.idle_share())

        def run(code: Any, spec: TaskSpec, number: int, *reading: Any) -> list[Any]:
            output = self._run_task(code, spec, number, *reading)
            with lock:
                for task, part in schedule.take(number, output).items():
                    # A further task is of the same partition, and so has the same inputs.
                    arguments = code, tasks.spec_of(part), task, *reading
                    further.append(self._threads.submit(run_further, *arguments))
                if stopping:
                    write_idle(idle_file, schedule.idle_share())
            return []

        def run_further(*arguments: Any) -> None:
            try:
                run(*arguments)
            except BaseException as error:
                failures.append(error)
                self._workers.close()  # This ends the tasks that are being waited for.

        bag = tasks.calling(run, lambda *arguments: [self._run_task(*arguments)], first)
        try:
            bag.compute(
                scheduler=partial(dask.threaded.get, pool=self._threads), optimize_graph=False
            )
        except Exception:
            if not failures:
                raise
        for future in further:  # The list grows meanwhile.
            future.result()
        if failures:
            raise failures[0]
        # The two functions refer to each other, and that cycle would keep the stage's files.
        run_further = None  # type: ignore[assignment]  # noqa: F811

    def _compute_collection(self, tasks: StageTasks, first: Tasks) -> None:
        # The user's own tasks belong in the workers too, so Dask's process scheduler sends them
        # the whole graph. These two attributes are all that it asks of an executor.
        submit = partial(self._threads.submit, self._workers.call, worker.call, self.script)
        get = partial(
            dask.multiprocessing.get,
            pool=SimpleNamespace(submit=submit, _max_workers=self.sizing.slots),
            chunksize=1,
            func_dumps=dump_code,
            func_loads=load_code,
        )
        try:
            outputs = tasks.calling(worker.run_here).compute(scheduler=get)
        except ProcessDied:
            raise JobError("every worker that computed the Dask collection died") from None
        for number, output in enumerate(outputs):
            tasks.schedule.take(number, output)

    def _run_task(self, *arguments: Any) -> Output:
        code, spec, partition, inputs, tables = arguments

        def run(through: Any, spec: TaskSpec, **options: Any) -> Output:
            task = worker.run_here, code, spec, partition, inputs, tables
            return cast(Output, through.call(worker.call, self.script, *task, **options)[0])

        deaths = 0 if spec.is_timed else pool.ACCIDENTS
        with suppress(ProcessDied):
            return run(self._workers, spec, attempts=deaths)
        from daskmr.engine.local.supervising import supervised

        with suppress(ProcessDied):
            return supervised(self._workers, run, spec, deaths)
        splits = [pickle.loads(item) for item in inputs if isinstance(item, bytes)]
        raise killed_workers(spec.title, partition, splits)
