"""One MRJob class for both mrjob and daskmr.mrjob. mrjob runs this file for each task."""

import os
from importlib import import_module
from typing import Any

library = os.environ["BENCHMARK_LIBRARY"]
job = import_module(os.environ["BENCHMARK_JOB"])
protocol = import_module(f"{library}.protocol")
MRJob: Any = import_module(f"{library}.job").MRJob
MRStep = import_module(f"{library}.step").MRStep


class Callbacks:
    def steps(self) -> list[Any]:
        names = [name for name in ("mapper", "combiner", "reducer") if hasattr(job, name)]
        return [MRStep(**{name: getattr(job, name) for name in names})]


Methods: Any = getattr(job, "Methods", Callbacks)


class Benchmark(Methods, MRJob):  # type: ignore[misc]
    if getattr(job, "TEXT", False):
        INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.TextProtocol


if __name__ == "__main__":
    Benchmark.run()
