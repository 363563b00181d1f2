"""What ``make_runner`` returns: one run of an ``MRJob``, with its output and its counters."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, redirect_stdout
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from daskmr.core.records import Pair
from daskmr.engine.launch import cluster_for
from daskmr.errors import DaskmrError, JobError
from daskmr.io.files.listing import list_files
from daskmr.io.objects import through_driver
from daskmr.io.output import FolderSink
from daskmr.monitor.wording import visible
from daskmr.mrjob._adapter.arguments import RUN_PREFIX
from daskmr.mrjob._adapter.planning import Planner
from daskmr.mrjob._adapter.removed import removed
from daskmr.mrjob._adapter.serializers import PartWriter
from daskmr.mrjob._adapter.settings import Settings
from daskmr.mrjob._adapter.steps import source_for, steps_of
from daskmr.mrjob.step import StepFailedException
from daskmr.options import SAMPLE, FrontEndOptions, Options

if TYPE_CHECKING:
    from daskmr.job import Job
    from daskmr.mrjob.fs.local import LocalFilesystem
    from daskmr.mrjob.job import MRJob
    from daskmr.result import Result

Counters = dict[str, dict[str, int]]

log = logging.getLogger("mrjob")

_TASKS_MODULES = "daskmr.mrjob.job", "daskmr.mrjob._adapter.tasks"


class MRJobRunner:
    """Runs a job once. Leaving its ``with`` block removes the output, unless ``-o`` was given."""

    stream_output = removed("cat_output(), with the job's parse_output()")

    def __init__(self, job: MRJob) -> None:
        self._job = job
        self._settings = Settings(job)
        self.alias = self._settings.runner or "inline"
        self._options: dict[str, Any] = {
            name.removeprefix(RUN_PREFIX): value
            for name, value in vars(job.options).items()
            if name.startswith(RUN_PREFIX) and value is not None
        }
        self._report: str | None = self._options.pop("report", None)
        self._chunks: Callable[[Result], Iterable[Pair]] = iter
        #: The native ``Result``, with its report, once the job has run.
        self.result: Result | None = None
        self._counters: list[Counters] = []
        self._output_dir: str | None = job.options.output_dir
        self._folder: str | None = None

    @property
    def fs(self) -> LocalFilesystem:
        """This machine's files, to list and read the output with."""
        from daskmr.mrjob.fs.local import LocalFilesystem

        return LocalFilesystem()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def run(self) -> None:
        """Run the job.

        A failure in a task raises the job's own exception, with a note that locates it, as
        mrjob's inline runner does. Under ``-r local`` it raises ``StepFailedException``.
        """
        if self._counters:
            raise ValueError("this runner has already run its job")
        if self._report:
            from daskmr.monitor.report import check_path

            check_path(self._report)
        job, planner, options = self._planned()
        self._counters = [{} for _ in planner.steps]
        source = self._source(options.get("limit"), self._is_on_cluster)
        try:
            with redirect_stdout(sys.stderr) if "trace" in options else nullcontext():
                self.result = job.run(source, **options)
        except JobError as error:
            failure = error
        else:
            self._tell_results(self.result)
            return
        # This is outside the `except`, so that the exception keeps its own context.
        raise self._as_mrjob_would(failure)

    def explain(self) -> None:
        """Print the stages that ``run`` would use, as ``Job.explain`` does."""
        job, _, options = self._planned()
        paths = self._job.options.args
        job.explain(self._source() if paths and "-" not in paths else None, **options)

    def check(self) -> str:
        """Test the steps on the first lines of the input, as ``MRJob.check`` does."""
        job = Planner(self._job, self._settings, optimize=False).job_of_pairs()
        limit = self._options.get("limit", SAMPLE)
        return job.check(self._source(limit), limit=limit)

    def _planned(self) -> tuple[Job, Planner, dict[str, Any]]:
        options = self._run_options()
        traced, on_cluster = "trace" in options, self._is_on_cluster
        # The shortcuts rest on a reducer's code and on the workers, and a saved map must not.
        optimize = not traced and "checkpoint" not in options
        planner = Planner(self._job, self._settings, send_files=on_cluster, optimize=optimize)
        self._settings.warn_of_ignored()
        quiet = bool(self._job.options.quiet)
        options["front_end"] = FrontEndOptions(
            script_reads=True, is_told=quiet, quiet=quiet, modules=_TASKS_MODULES
        )
        if self._output_dir:
            job = planner.job()
            options["output"] = FolderSink(self._output_dir, PartWriter(None, planner.output), None)
        elif traced:
            # The step that makes chunks of the output is none of the user's, so it is done here.
            job, self._chunks = planner.job(), planner.output.in_chunks
        else:
            job = planner.job_of_chunks()
        return job, planner, options

    def _run_options(self) -> dict[str, Any]:
        options = dict(self._options)
        if keys := options.pop("trace_key", None):
            options["trace"] = keys
        options["client"] = options.pop("scheduler", None)
        if self._settings.runner == "inline":
            if options["client"]:
                raise DaskmrError("-r inline stays in one process, so it cannot use --scheduler")
            options["workers"] = 1
        elif not options["client"]:
            options["workers"] = self._settings.value("num_cores")
        return options

    def _is_on_cluster(self) -> bool:
        """Ask only if it matters: this imports Dask, which should wait for the workers' start."""
        return cluster_for(Options(**self._run_options())) is not None

    def _source(self, limit: int | None = None, on_cluster: Callable[[], bool] = bool) -> Any:
        """Return the job's input. Standard input is saved first, as far as ``limit`` needs it."""
        paths = self._job.options.args or ["-"]
        if "-" not in paths:
            return source_for(self._job, paths, self._settings)
        saved, stdin = os.path.join(self._temporary(), "STDIN"), self._job.stdin
        if limit is not None and not steps_of(self._job)[0]["mapper_raw"]:
            stdin = islice(stdin, limit)
        with open(saved, "wb") as file:
            if hasattr(stdin, "read"):
                shutil.copyfileobj(stdin, file)
            else:
                file.writelines(line.removesuffix(b"\n") + b"\n" for line in stdin)
        paths = [saved if path == "-" else path for path in paths]
        source = source_for(self._job, paths, self._settings)
        return through_driver(source) if on_cluster() else source

    def _as_mrjob_would(self, error: JobError) -> BaseException:
        if error.step is None:
            return error
        raised: Any = error.__cause__
        if _was_not_uploaded(raised):
            error.problem += (
                "; each task has a working folder of its own, so name the file in --files or FILES"
            )
        if self._settings.runner == "local":
            raised = StepFailedException(str(error), error.step - 1, len(self._counters))
            raised.__cause__ = error.__cause__
        elif isinstance(raised, Exception):
            try:
                raised.add_note(str(error))
            except AttributeError:  # It is frozen, and so cannot say where it was raised.
                return error
        else:
            return error
        raised.job_error = error
        return raised  # type: ignore[no-any-return]

    def _tell_results(self, result: Result) -> None:
        for name, amount in sorted(result.counters.items(), key=repr):
            match name:
                case (int(step_num), str(group), str(counter)) if step_num < len(self._counters):
                    self._counters[step_num].setdefault(group, {})[counter] = amount
        for counters in filter(None, self._counters):
            lines = [f"Counters: {sum(map(len, counters.values()))}"]
            for group, amounts in sorted(counters.items()):
                lines.append(f"\t{visible(group)}")
                lines += [f"\t\t{visible(name)}={n}" for name, n in sorted(amounts.items())]
            log.info("\n%s\n", "\n".join(lines))
        if self._report:
            result.report.save(self._report)

    def counters(self) -> list[Counters]:
        """Return, for each step, ``{group: {name: amount}}``."""
        return [{group: dict(step[group]) for group in step} for step in self._counters]

    def cat_output(self) -> Iterator[bytes]:
        """Yield the output in order, in chunks of bytes. ``job.parse_output`` makes pairs of it."""
        if self.result is None:
            raise ValueError("there is no output: call run() first, and read it before cleanup()")
        if not self._output_dir:
            return (chunk for _, chunk in self._chunks(self.result))
        return _read_parts(self._output_dir)

    def get_output_dir(self) -> str | None:
        """Return the folder that holds the output, or ``None`` before the job has run."""
        if self.result is None:
            return None
        if not self._output_dir:
            folder = os.path.join(self._temporary(), "output")
            os.mkdir(folder)
            with open(os.path.join(folder, "part-00000"), "wb") as file:
                file.writelines(self.cat_output())
            self._output_dir = folder
        return self._output_dir

    def get_job_key(self) -> str:
        """Return the name of this run, which tasks see as ``mapreduce.job.id``."""
        return self._settings.key

    def get_hadoop_version(self) -> str | None:
        """Return what ``--hadoop-version`` said."""
        version: str | None = self._settings.value("hadoop_version")
        return version

    def cleanup(self, mode: list[str] | None = None) -> None:
        """Remove temporary files and output, unless ``mode`` or ``--cleanup`` is ``NONE``."""
        setting = self._settings.items("cleanup_on_failure" if self.result is None else "cleanup")
        if {"ALL", "TMP", "LOCAL_TMP"}.isdisjoint(mode or setting or ["ALL"]):
            return
        if self._folder:
            shutil.rmtree(self._folder)
        self._folder = None
        if not self._job.options.output_dir:
            self.result = None

    def _temporary(self) -> str:
        if self._folder is None:
            if parent := self._settings.value("local_tmp_dir"):
                os.makedirs(parent, exist_ok=True)
            self._folder = tempfile.mkdtemp(prefix="daskmr-", dir=parent or None)
        return self._folder


def _was_not_uploaded(error: object) -> bool:
    """Tell whether a task missed a file that is there, in the driver's folder."""
    name = error.filename if isinstance(error, FileNotFoundError) else None
    return isinstance(name, str) and not os.path.isabs(name) and os.path.exists(name)


def _read_parts(folder: str) -> Iterator[bytes]:
    for part in list_files([folder]):
        if os.path.basename(part.path).startswith("part-"):
            with part.open() as file:
                yield from iter(lambda: file.read(2**20), b"")
