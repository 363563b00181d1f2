"""MapReduce for Python on Dask.

>>> from daskmr import Job, agg
>>> def words(index, line):
...     for word in line.split():
...         yield word, 1
>>> list(Job().map(words).fold(agg.sum).sort().run(["to be or", "not to be"]))
[('be', 2), ('not', 1), ('or', 1), ('to', 2)]
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

from daskmr.core.version import __version__ as __version__

if TYPE_CHECKING:
    from daskmr import agg as agg
    from daskmr.agg import Fold as Fold
    from daskmr.core.context import count as count
    from daskmr.decorators import MapReduceTask as MapReduceTask
    from daskmr.errors import CheckError as CheckError
    from daskmr.errors import ClusterError as ClusterError
    from daskmr.errors import DaskmrError as DaskmrError
    from daskmr.errors import InputError as InputError
    from daskmr.errors import JobError as JobError
    from daskmr.errors import OutputError as OutputError
    from daskmr.errors import PlanError as PlanError
    from daskmr.io.formats import write_to as write_to
    from daskmr.io.formats.csv.reader import read_csv as read_csv
    from daskmr.io.formats.json_documents import read_json as read_json
    from daskmr.io.formats.jsonl import read_jsonl as read_jsonl
    from daskmr.io.formats.parquet import read_parquet as read_parquet
    from daskmr.io.formats.text import read_pairs as read_pairs
    from daskmr.io.formats.text import read_text as read_text
    from daskmr.io.formats.whole_files import read_files as read_files
    from daskmr.io.objects import from_pairs as from_pairs
    from daskmr.job import Job as Job
    from daskmr.job import union as union
    from daskmr.pipeline import process as process
    from daskmr.pipeline.emitting import emit as emit
    from daskmr.result import Result as Result
    from daskmr.serialize.per_worker import per_worker as per_worker
    from daskmr.serialize.side_files import side_file as side_file

# Names load on first use: every worker imports this package, and needs few of them.
_HOMES = {
    "CheckError": "errors",
    "ClusterError": "errors",
    "DaskmrError": "errors",
    "Fold": "agg",
    "InputError": "errors",
    "Job": "job",
    "JobError": "errors",
    "MapReduceTask": "decorators",
    "OutputError": "errors",
    "PlanError": "errors",
    "Result": "result",
    "count": "core.context",
    "emit": "pipeline.emitting",
    "from_pairs": "io.objects",
    "per_worker": "serialize.per_worker",
    "process": "pipeline",
    "read_csv": "io.formats.csv.reader",
    "read_files": "io.formats.whole_files",
    "read_json": "io.formats.json_documents",
    "read_jsonl": "io.formats.jsonl",
    "read_parquet": "io.formats.parquet",
    "read_text": "io.formats.text",
    "read_pairs": "io.formats.text",
    "side_file": "serialize.side_files",
    "union": "job",
    "write_to": "io.formats",
}

__all__ = ["agg"]
__all__ += _HOMES

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "agg":
            return import_module("daskmr.agg")
        if name not in _HOMES:
            raise AttributeError(f"module 'daskmr' has no attribute {name!r}")
        # Importing makes many objects and no garbage, and is a tenth quicker without collecting.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            value = globals()[name] = getattr(import_module(f"daskmr.{_HOMES[name]}"), name)
        finally:
            if was_collecting:
                gc.enable()
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
