"""daskmr, through each of its interfaces."""

import os
import sys
from time import perf_counter
from types import ModuleType
from typing import Any

from benchmarks.contenders.peers import Figures, run_mr_class
from benchmarks.jobs import Pairs
from benchmarks.reading import CORES
from benchmarks.writing import write


def _source(job: ModuleType, path: str) -> Any:
    return job.source(path) if hasattr(job, "source") else path


def native(job: ModuleType, path: str, output: str, **options: Any) -> None:
    if not os.path.splitext(output)[1]:
        output += "/"
    if hasattr(job, "run"):
        job.run(path, output=output, **options)
    elif hasattr(job, "SHAPE"):
        from daskmr import write_to

        job.job().run(_source(job, path), output=write_to(output, **job.SHAPE), **options)
    else:
        job.job().run(_source(job, path), output=output, **options)


def repeated(job: ModuleType, path: str, output: str) -> Figures:
    """The median of 21 runs in one process."""
    times = []
    for _ in range(21):
        start = perf_counter()
        pairs = list(job.job().run(_source(job, path)))
        times.append(perf_counter() - start)
    write(pairs, output)
    return {"warm": sorted(times)[10]}


def on_cluster(
    job: ModuleType,
    path: str,
    output: str,
    workers: int = CORES,
    limit: str = "auto",
    shares_disk: bool = True,
    **options: Any,
) -> Figures:
    import dask
    from distributed import Client, LocalCluster

    dask.config.set({"daskmr.direct-reads": shares_disk})
    cluster = LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=limit,
    )
    with cluster, Client(cluster) as client:
        before = client.run(os.getpid)
        start = perf_counter()
        native(job, path, output, client=client, **options)
        seconds = perf_counter() - start
        if client.run(os.getpid) != before:
            raise RuntimeError("a worker was restarted")
        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        peaks = client.run(peak_megabytes).values()
    # The scheduler is in the driver's process.
    return {
        "warm": seconds,
        "tasks": tasks,
        "worker MB": max(peaks),
        "driver MB": peak_megabytes(),
    }


def peak_megabytes() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset // 10**6)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 10**6 if sys.platform == "darwin" else peak * 1024 // 10**6


def _add_steps(job: ModuleType, target: Any) -> Any:
    """The Job that results from adding the job's plain callbacks to another."""
    for step, name in (("map", "mapper"), ("combine", "combiner"), ("reduce", "reducer")):
        if hasattr(job, name):
            target = getattr(target, step)(getattr(job, name))
    return target


def combine_and_reduce(job: ModuleType, path: str, output: str) -> None:
    from daskmr import Job

    _add_steps(job, Job()).run(_source(job, path), output=output + "/")


def _write_gathered(job: ModuleType, pairs: Pairs, output: str) -> None:
    """MapReduceTask and `process` hand their pairs to the caller and have no sort, so it sorts."""
    from operator import itemgetter

    write(sorted(pairs, key=itemgetter(0)) if hasattr(job, "ORDERED") else pairs, output)


def gathered(job: ModuleType, path: str, output: str) -> None:
    """The native equal of `task` and `process`: the same callbacks, read by the caller."""
    from daskmr import Job

    _write_gathered(job, _add_steps(job, Job()).run(_source(job, path)), output)


def task(job: ModuleType, path: str, output: str) -> None:
    from daskmr import MapReduceTask, read_text

    steps = MapReduceTask(verbose=False)
    steps.map(job.mapper)
    if hasattr(job, "combiner"):
        steps.combine(job.combiner)
    if hasattr(job, "reducer"):
        steps.reduce(job.reducer)
    _write_gathered(job, steps(read_text(path)), output)


def process(job: ModuleType, path: str, output: str) -> None:
    import daskmr

    with daskmr.process() as steps:
        steps.seed(daskmr.read_text(path))
        job.pipeline(steps)
    _write_gathered(job, steps.result, output)


def mrjob(job: ModuleType, path: str, output: str) -> None:
    run_mr_class("daskmr.mrjob", job, [path, "-o", output])


def command(job: ModuleType, path: str, output: str) -> None:
    from daskmr.cli import main

    os.environ["BENCHMARK_JOB"] = job.__name__
    script = os.path.join(os.path.dirname(os.path.dirname(__file__)), "scripts", "native_job.py")
    main(["run", script, path, "-o", output + "/"])
