"""The contenders: each runs a job on an input and writes the answer out.

    python -m benchmarks.contenders CONTENDER JOB INPUT OUTPUT

Each imports its library only when it is called, so that no process pays for another's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.contenders import ours, peers


class Contender(NamedTuple):
    # Of the job's module, the input and the output. None if it runs only the everyday jobs.
    run: Callable[..., peers.Figures | None] | None
    needs: tuple[str, ...]  # it can run a job that defines any of these
    library: str = "daskmr"


NATIVE = ("job", "run")
CALLBACKS = ("reducer", "ORDERED")

CONTENDERS = {
    "loop": Contender(peers.loop, ("loop",), "builtins"),
    "pool": Contender(None, (), "builtins"),
    "bag": Contender(peers.bag, ("bag",), "dask"),
    "dataframe": Contender(peers.dataframe, ("frame",), "dask"),
    "spark": Contender(peers.spark, ("spark",), "pyspark"),
    "spark-cluster": Contender(partial(peers.spark, worker_megabytes=500), ("spark",), "pyspark"),
    "mrjob": Contender(peers.mrjob, CALLBACKS, "mrjob"),
    "duckdb": Contender(peers.duckdb, ("SQL",), "duckdb"),
    "daskmr": Contender(ours.native, NATIVE),
    "daskmr-uncompiled": Contender(partial(ours.native, compile=False), NATIVE),
    "daskmr-combine": Contender(ours.combine_and_reduce, ("combiner",)),
    "daskmr-repeated": Contender(ours.repeated, NATIVE),
    "daskmr-200MB": Contender(partial(ours.native, workers=2, memory="200MB"), NATIVE),
    # A worker of 500 MB gives each task this budget.
    "daskmr-125MB": Contender(partial(ours.native, workers=2, memory="125MB"), NATIVE),
    "daskmr-8GB": Contender(partial(ours.native, workers=2, memory="8GB"), NATIVE),
    "daskmr-cluster": Contender(ours.on_cluster, NATIVE),
    "daskmr-cluster-500MB": Contender(partial(ours.on_cluster, workers=2, limit="500MB"), NATIVE),
    "daskmr-cluster-private": Contender(
        partial(ours.on_cluster, workers=2, limit="500MB", shares_disk=False), NATIVE
    ),
    **{
        f"daskmr-cluster-{tasks}": Contender(partial(ours.on_cluster, partitions=tasks), NATIVE)
        for tasks in (100, 1_000, 10_000)
    },
    "daskmr-gathered": Contender(ours.gathered, CALLBACKS),
    "daskmr-task": Contender(ours.task, CALLBACKS),
    "daskmr-process": Contender(ours.process, ("pipeline",)),
    "daskmr-mrjob": Contender(ours.mrjob, CALLBACKS),
    "daskmr-cli": Contender(ours.command, ("job",)),
}
