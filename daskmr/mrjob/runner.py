"""What ``make_runner`` returns: one run of an ``MRJob``, with its output and its counters."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any, Self

from daskmr.engine.launch import cluster_for
from daskmr.errors import DaskmrError, JobError
from daskmr.files.listing import list_files
from daskmr.mrjob.arguments import RUN_PREFIX
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.planning import Planner, source_for
from daskmr.mrjob.removed import Removed
from daskmr.mrjob.settings import Settings
from daskmr.mrjob.step import StepFailedException
from daskmr.options import Options
from daskmr.portable import dump_code, find_unpicklable
from daskmr.sharing import announce
from daskmr.sources.memory import through_driver

if TYPE_CHECKING:
    from daskmr.result import Result

Counters = dict[str, dict[str, int]]

log = logging.getLogger("mrjob")


class MRJobRunner:
    """Runs a job once. Leaving its ``with`` block removes the output, unless ``-o`` was given."""

    stream_output = Removed("cat_output(), with the job's parse_output()")

    def __init__(self, job: MRJob) -> None:
        self._job = job
        self._settings = Settings(job)
        self.alias = self._settings.runner or "inline"
        given = {name: value for name, value in vars(job.options).items() if value is not None}
        self._options: dict[str, Any] = {
            name.removeprefix(RUN_PREFIX): value
            for name, value in given.items()
            if name.startswith(RUN_PREFIX)
        }
        #: The native ``Result``, with its report, once the job has run.
        self.result: Result | None = None
        self._counters: list[Counters] = []
        self._output_dir: str | None = job.options.output_dir
        self._folder: str | None = None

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
        options = self._run_options()
        if report := options.pop("report", None):
            from daskmr.monitor.report import check_path

            check_path(report)
        on_cluster = cluster_for(Options(**options)) is not None
        planner = Planner(self._job, self._settings, carry=on_cluster)
        self._settings.warn_of_ignored()
        if options.get("workers") != 1 and (reason := planner.sharing or _unsendable(self._job)):
            if not self._job.options.quiet:
                announce(reason)
            options, on_cluster = options | {"workers": 1, "client": None}, False
        if self._output_dir:
            job, options["output"] = planner.job_with_sink(self._output_dir)
        else:
            job = planner.job_of_chunks()
        self._counters = [{} for _ in planner.steps]
        try:
            with redirect_stdout(sys.stderr) if "trace" in options else nullcontext():
                self.result = job.run(self._source(on_cluster), **options)
        except JobError as error:
            failure = error
        else:
            self._tell_results(self.result, report)
            return
        raise self._as_mrjob_would(failure)

    def _run_options(self) -> dict[str, Any]:
        options = dict(self._options)
        options["client"] = options.pop("scheduler", None)
        if self._settings.runner == "inline":
            if options["client"]:
                raise DaskmrError("-r inline stays in one process, so it cannot use --scheduler")
            options["workers"] = 1
        elif not options["client"]:
            options["workers"] = self._settings.value("num_cores")
        return options

    def _source(self, on_cluster: bool) -> Any:
        paths = self._job.options.args or ["-"]
        if "-" not in paths:
            return source_for(self._job, paths)
        saved, stdin = os.path.join(self._temporary(), "STDIN"), self._job.stdin
        with open(saved, "wb") as file:
            if hasattr(stdin, "read"):
                shutil.copyfileobj(stdin, file)
            else:
                file.writelines(line.removesuffix(b"\n") + b"\n" for line in stdin)
        source = source_for(self._job, [saved if path == "-" else path for path in paths])
        return through_driver(source) if on_cluster else source

    def _as_mrjob_would(self, error: JobError) -> BaseException:
        if error.step is None:
            return error
        raised: Any = error.__cause__
        if self._settings.runner == "local":
            raised = StepFailedException(str(error), error.step - 1, len(self._counters))
            raised.__cause__ = error.__cause__
        elif isinstance(raised, Exception):
            raised.add_note(str(error))
        else:
            return error
        raised.job_error = error
        return raised  # type: ignore[no-any-return]

    def _tell_results(self, result: Result, report: str | None) -> None:
        for name, amount in sorted(result.counters.items(), key=repr):
            if isinstance(name, tuple) and len(name) == 3:
                self._counters[name[0]].setdefault(name[1], {})[name[2]] = amount
        for counters in filter(None, self._counters):
            lines = [f"Counters: {sum(map(len, counters.values()))}"]
            for group, amounts in sorted(counters.items()):
                lines += [f"\t{group}", *(f"\t\t{k}={n}" for k, n in sorted(amounts.items()))]
            log.info("\n%s\n", "\n".join(lines))
        for record in result.rejected:
            log.warning("skipped %s: %s", record.place, record.error)
        if report:
            result.report.save(report)

    def counters(self) -> list[Counters]:
        """Return, for each step, ``{group: {name: amount}}``."""
        return [{group: dict(step[group]) for group in step} for step in self._counters]

    def cat_output(self) -> Iterator[bytes]:
        """Yield the output in order, in chunks of bytes. ``job.parse_output`` makes pairs of it."""
        if self.result is None:
            raise ValueError("there is no output: call run() first, and read it before cleanup()")
        if not self._output_dir:
            return (chunk for _, chunk in self.result)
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
        setting = self._settings.items("cleanup" if self.result else "cleanup_on_failure")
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


def _unsendable(job: MRJob) -> str | None:
    """Say what keeps the class from a worker. mrjob never pickles one, so any may hold such."""
    try:
        dump_code(type(job))
    except Exception:
        name, culprit = find_unpicklable(type(job))
        return f"{name!r}, a {type(culprit).__name__}, cannot be sent to another"
    return None


def _read_parts(folder: str) -> Iterator[bytes]:
    for part in list_files([folder]):
        if os.path.basename(part.path).startswith("part-"):
            with part.open() as file:
                yield from iter(lambda: file.read(2**20), b"")
