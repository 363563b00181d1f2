"""The jobs, one to a module. A job takes part with whichever of these names it defines:

loop(path)              its pairs, from plain Python
job()                   the daskmr Job; `source(path)` if it does not read text
run(path, **options)    in place of `job`, for a program of several daskmr jobs
mapper, reducer         plain callbacks for the other front ends; `combiner` is optional
Methods                 the methods of its MRJob class, in place of those callbacks
pipeline(steps)         adds its steps to a `daskmr.process`
bag(path)               a dask.bag of its pairs
spark(context, path)    an RDD of its pairs
frame(path)             its pairs, from dask.dataframe
SQL                     a query for DuckDB, in which $path is the input
SHAPE                   the arguments of `write_to` for an answer that is a table
ORDERED, FLOATS         True if the order of the answer counts, or if it may differ in rounding
TOLERANCE               how far FLOATS may differ, as a share, if the answer is an estimate
TEXT                    True if keys and values are all text, which spares an MRJob its JSON

Every contender loads the module, so it imports each library inside the function that needs it.
"""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

from benchmarks import everyday

Pairs: TypeAlias = Iterable[tuple[Any, Any]]
Bag: TypeAlias = Any
RDD: TypeAlias = Any
SparkContext: TypeAlias = Any


def load(name: str) -> ModuleType:
    if name.startswith(everyday.PREFIX):
        return import_module(f"{everyday.__name__}.jobs.{name.removeprefix(everyday.PREFIX)}")
    return import_module(f"{__name__}.{name}")
