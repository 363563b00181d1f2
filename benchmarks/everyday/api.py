"""What the jobs import: daskmr's own names or, in a peer's process, plain stand-ins for them."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from benchmarks.everyday import PEER_VARIABLE

if TYPE_CHECKING or PEER_VARIABLE not in os.environ:
    from daskmr import Fold, Job, agg, count, from_pairs, read_csv, read_jsonl, read_text
else:
    from benchmarks.everyday.plain import agg
    from benchmarks.everyday.plain.agg import Fold
    from benchmarks.everyday.plain.job import Job, count
    from benchmarks.everyday.plain.sources import from_pairs, read_csv, read_jsonl, read_text

__all__ = [
    "Fold",
    "Job",
    "Pairs",
    "agg",
    "count",
    "from_pairs",
    "read_csv",
    "read_jsonl",
    "read_text",
]

Pairs: TypeAlias = Iterator[tuple[Any, Any]]
