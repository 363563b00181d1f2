"""The settings of one run, gathered from ``mrjob.conf``, the job's class and its command line."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, Any

from daskmr.errors import PlanError
from daskmr.mrjob import arguments, conf
from daskmr.mrjob.compat import translate_jobconf_dict
from daskmr.mrjob.surroundings import Surroundings, logger_levels
from daskmr.mrjob.uploads import Uploads
from daskmr.mrjob.util import random_identifier

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob

log = logging.getLogger("mrjob")


class Settings:
    """Later places win: the configuration files, then the class, then the command line."""

    def __init__(self, job: MRJob) -> None:
        self.job = job
        self.runner: str | None = job.options.runner
        if self.runner in arguments.FOREIGN_RUNNERS:
            raise PlanError(
                f"-r {self.runner} needs mrjob itself; leave it out to use this machine's cores,"
                " or use --scheduler ADDRESS for a Dask cluster"
            )
        self._files = conf.runner_sections(self.runner or "inline", job.options.conf_paths)
        self.key = f"{self.value('label') or type(job).__name__}.{random_identifier()}"

    def _places(self, name: str) -> list[Any]:
        return [place.get(name) for place in (*self._files, vars(self.job.options))]

    def value(self, name: str) -> Any:
        """Return a setting that has one value."""
        return conf.combine_values(*self._places(name))

    def items(self, name: str) -> list[Any]:
        """Return a setting to which each place adds."""
        return conf.combine_lists(*self._places(name))

    def jobconf(self, step: Any) -> dict[str, str]:
        """Return the Hadoop settings of a step, under both their names. The step's own win."""
        *files, given = self._places("jobconf")
        places = (*files, self.job.jobconf(), given, step["jobconf"])
        return conf.combine_jobconfs(*(translate_jobconf_dict(place or {}) for place in places))

    def warn_of_ignored(self) -> None:
        """Name each setting that has no effect."""
        job = self.job
        names = [f"--{name.replace('_', '-')}" for name in arguments.IGNORED if self.value(name)]
        hadoops = {
            "HADOOP_INPUT_FORMAT": job.hadoop_input_format(),
            "HADOOP_OUTPUT_FORMAT": job.hadoop_output_format(),
            "LIBJARS": job.libjars(),
            "PARTITIONER": not (job.partitioner() or "").endswith(".KeyFieldBasedPartitioner")
            and job.partitioner(),
        }
        for name in names + [name for name, value in hadoops.items() if value]:
            log.warning("ignoring %s, which has no meaning on daskmr", name)

    def for_tasks(self, *, carry: bool) -> tuple[tuple[str, ...], Surroundings]:
        """Return the tasks' command line, and their surroundings, which may ``carry`` files."""
        job, uploads = self.job, Uploads()
        uploads.extend("file", conf.combine_lists(self.items("upload_files"), job.files()))
        uploads.extend("folder", conf.combine_lists(self.items("upload_dirs"), job.dirs()))
        uploads.extend("archive", conf.combine_lists(self.items("upload_archives"), job.archives()))
        importable = uploads.extend("file", self.items("py_files"))
        words: list[str] = []
        for given in arguments.as_typed(job.arg_parser, job._command_line):
            if given.dest in job._file_args:
                names = [uploads.add("file", path, may_rename=True) for path in given.values]
                words += given._replace(values=names).words()
            elif given.dest in job._passed_on:
                words += given.words()
        return tuple(words), Surroundings(
            self.key,
            uploads.collected(carry=carry),
            tuple(importable),
            self._cmdenv(),
            logger_levels(),
            next(iter(job.options.args), "-"),
        )

    def _cmdenv(self) -> dict[str, str]:
        given = conf.combine_dicts(*self._places("cmdenv"))
        found = {name: str(value) for name, value in given.items() if value is not None}
        # As in mrjob, a search path is put ahead of the present one, and does not replace it.
        for name in found.keys() & os.environ.keys():
            if name.endswith("PATH"):
                found[name] += os.pathsep + os.environ[name]
        return found
