"""The records of one file to which a record of another refers: a semi join of two large sides."""

from __future__ import annotations

import os
from typing import Any

from benchmarks.jobs import Pairs
from benchmarks.jobs.sort import mapper
from benchmarks.reading import lines


def loop(path: str) -> Pairs:
    wanted = {line[11:21] for line in lines(os.path.join(path, "b.txt"))}
    records = lines(os.path.join(path, "a.txt"))
    return ((line[:10], line[11:-1]) for line in records if line[:10] in wanted)


def run(path: str, output: str, **options: Any) -> None:
    from daskmr import Job

    referring = Job().map(lambda path, line: [(line[11:21], None)])
    wanted = referring.run(os.path.join(path, "b.txt"), **options)
    job = Job().map(mapper).join(wanted, how="semi")
    job.run(os.path.join(path, "a.txt"), output=output, **options)
