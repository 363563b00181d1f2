"""What the MRJob classes import: `daskmr.mrjob` or, in a peer's process, plain stand-ins."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from benchmarks.everyday import PEER_VARIABLE

if TYPE_CHECKING or PEER_VARIABLE not in os.environ:
    from daskmr.mrjob.job import MRJob
    from daskmr.mrjob.protocol import JSONValueProtocol
    from daskmr.mrjob.step import MRStep
else:
    from benchmarks.everyday.plain.mrjob import JSONValueProtocol, MRJob, MRStep

__all__ = ["JSONValueProtocol", "MRJob", "MRStep", "Pairs"]

Pairs: TypeAlias = Iterator[tuple[Any, Any]]
