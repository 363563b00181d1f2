"""Run a job's one description through daskmr, or through a peer that stands in for it."""

import os
from importlib import import_module
from types import ModuleType
from typing import Any

from benchmarks import jobs
from benchmarks.contenders.peers import Figures
from benchmarks.everyday import PEER_VARIABLE

PEERS = ("loop", "pool", "spark")
OURS: dict[str, dict[str, Any]] = {"daskmr": {}, "daskmr-uncompiled": {"compile": False}}


def mr_class(job: ModuleType) -> Any:
    """The MRJob class that the module defines, or None if the job is native."""
    own = (item for item in vars(job).values() if getattr(item, "__module__", "") == job.__name__)
    return next((item for item in own if hasattr(item, "steps") and isinstance(item, type)), None)


def can_run(contender: str, job: ModuleType) -> bool:
    if contender == "daskmr-uncompiled":
        return mr_class(job) is None
    return contender in (*PEERS, *OURS)


def _native(job: ModuleType, path: str, **options: Any) -> None:
    if hasattr(job, "run"):
        job.run(path, **options)
    else:
        job.job.run(job.source(path) if hasattr(job, "source") else path, **options)


def _flags(options: dict[str, Any]) -> list[str]:
    """Options of `Job.run`, as an MRJob's command line has them."""
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if (name, value) == ("workers", 1):
            flags += ["-r", "inline"]
        elif name == "compile":
            flags += [] if value else ["--no-compile"]
        elif isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", str(value)]
    return flags


def through_daskmr(job: ModuleType, path: str, output: str, **options: Any) -> None:
    if cls := mr_class(job):
        cls([path, "-o", output, "--no-conf", *_flags(options)]).execute()
    else:
        _native(job, path, output=output + "/", **options)


def contend(contender: str, name: str, path: str, output: str) -> Figures | None:
    """For a fresh process only, since the first job to be imported settles what `api` holds."""
    if contender in OURS:
        through_daskmr(jobs.load(name), path, output, **OURS[contender])
        return None
    os.environ[PEER_VARIABLE] = contender
    job = jobs.load(name)
    figures: Figures = {}
    with import_module(f"{__package__}.plain.{contender}").started(figures):
        if cls := mr_class(job):
            cls().run_on(path, output)
        else:
            _native(job, path, output=output)
    return figures
