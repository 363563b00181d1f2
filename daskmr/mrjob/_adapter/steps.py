"""The steps of an ``MRJob``, checked, and the source that the first of them expects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from daskmr.core.records import Source
from daskmr.errors import PlanError
from daskmr.io.formats.paths import read_paths
from daskmr.mrjob._adapter.arguments import RUN_PREFIX
from daskmr.mrjob._adapter.inputs import read_for_program, read_input
from daskmr.mrjob._adapter.keyfields import whole_number
from daskmr.mrjob._adapter.settings import Settings
from daskmr.mrjob.step import COMMANDS, FUNCTIONS, ForeignStep, MRStep

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob

#: A file of this size is not worth starting a program twice.
_WHOLE_BYTES = 2**20


def source_for(job: MRJob, paths: Sequence[str], settings: Settings | None = None) -> Source:
    """Return the source that the job's first mapper expects."""
    paths, first = [path.removeprefix("file://") for path in paths], steps_of(job)[0]
    if first["mapper_raw"]:
        return read_paths(paths)
    if first["mapper_cmd"] or first["mapper_pre_filter"]:
        jobconf = (settings or Settings(job)).jobconf(first)
        least = whole_number(jobconf, "mapreduce.input.fileinputformat.split.minsize")
        usual = 0 if getattr(job.options, RUN_PREFIX + "partitions", None) else _WHOLE_BYTES
        return read_for_program(paths, usual if least is None else least)
    return read_input(paths, job.pick_protocols(0, "mapper")[0])


def steps_of(job: MRJob) -> list[MRStep]:
    """Return the job's steps, having refused whatever daskmr cannot run."""
    steps = list(job.steps() or ())
    if not steps:
        raise PlanError(f"{type(job).__name__} has no steps; define mapper, reducer or steps")
    for number, step in enumerate(steps, 1):
        if isinstance(step, ForeignStep):
            raise PlanError(
                f"step {number} is a {type(step).__name__}, which needs {step.needs};"
                " write it as an MRStep, or run this job with mrjob itself"
            )
        if not isinstance(step, MRStep):
            raise PlanError(f"steps() must return MRSteps, but step {number} is {step!r}")
        for name in FUNCTIONS:
            kinds = str | list | tuple if name.endswith("_cmd") else str
            is_right = isinstance(step[name], kinds) if name in COMMANDS else callable(step[name])
            if step[name] and not is_right:
                kind = "a command" if name in COMMANDS else "a function"
                raise PlanError(f"the {name} of step {number} must be {kind}: {step[name]!r}")
        if step["mapper_raw"] and number > 1:
            raise PlanError(f"step {number} has a mapper_raw, which only the first step can have")
    for name in ("run_mapper", "run_combiner", "run_reducer", "combine_pairs"):
        if job._overrides(name):
            raise PlanError(f"daskmr does not call {name}; use the step's _init and _final")
    return steps
