"""The peers, each set up as its own documentation advises."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import ModuleType
from typing import Any, TypeAlias

from benchmarks.jobs import SparkContext as Context
from benchmarks.reading import CORES
from benchmarks.writing import as_line, write, write_table

# "warm" is the time after start-up; "tasks" is the number that the scheduler saw.
Figures: TypeAlias = dict[str, float]


def loop(job: ModuleType, path: str, output: str) -> None:
    if hasattr(job, "SHAPE"):
        write_table(job.loop(path), output, **job.SHAPE)
    else:
        write(job.loop(path), output)


def bag(job: ModuleType, path: str, output: str) -> None:
    import dask

    # By default Dask hands out tasks six at a time, which leaves cores idle on few partitions.
    with dask.config.set(chunksize=1, num_workers=CORES):
        write(job.bag(path).compute(), output)


def dataframe(job: ModuleType, path: str, output: str) -> None:
    write(job.frame(path), output)


@contextmanager
def timed_spark(figures: Figures, worker_megabytes: int = 0) -> Iterator[Context]:
    """Start PySpark, and note in the figures how long it is then used.

    Given the memory of a worker, it runs as a cluster of two. Only their JVMs are held to that.
    """
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.python.worker.memory": "2g",
        "spark.local.dir": os.environ["TMPDIR"],
        "spark.ui.enabled": "false",
    }
    master = f"local[{CORES}]"
    if worker_megabytes:
        master = f"local-cluster[2,1,{worker_megabytes}]"
        os.environ.update(SPARK_SCALA_VERSION="2.13", SPARK_LOCAL_HOSTNAME="127.0.0.1")
        settings["spark.executor.memory"] = f"{worker_megabytes}m"
        settings["spark.python.worker.memory"] = f"{worker_megabytes // 2}m"
    conf = SparkConf().setAll(list(settings.items()))
    with SparkContext(master, "benchmark", conf=conf) as context:
        context.parallelize(range(CORES), CORES).count()  # its Python workers are start-up too
        start = perf_counter()
        yield context
        figures["warm"] = perf_counter() - start


def spark(job: ModuleType, path: str, output: str, worker_megabytes: int = 0) -> Figures:
    figures: Figures = {}
    with timed_spark(figures, worker_megabytes) as context:
        job.spark(context, path).map(as_line).saveAsTextFile(output)
    return figures


def duckdb(job: ModuleType, path: str, output: str) -> None:
    import duckdb

    if os.path.isdir(path):
        path = os.path.join(path, "*")
    config: dict[str, Any] = {"threads": CORES, "temp_directory": os.environ["TMPDIR"]}
    with duckdb.connect(config=config) as connection:
        query = job.SQL.replace("$path", _literal(path))
        connection.execute(f"COPY ({query}) TO {_literal(output)} (DELIMITER '\t', HEADER false)")


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def mrjob(job: ModuleType, path: str, output: str) -> None:
    flags = ["-r", "local", "--num-cores", str(CORES), "--no-conf", "--no-bootstrap-mrjob"]
    run_mr_class("mrjob", job, [*flags, path, "-o", output])


def run_mr_class(library: str, job: ModuleType, arguments: list[str]) -> None:
    os.environ.update(BENCHMARK_LIBRARY=library, BENCHMARK_JOB=job.__name__)
    from benchmarks.scripts.mr_class import Benchmark

    Benchmark(["-q", *arguments]).execute()
