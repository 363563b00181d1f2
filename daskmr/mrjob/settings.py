"""The settings of one run, gathered from ``mrjob.conf``, the job's class and its command line."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from daskmr.errors import PlanError
from daskmr.mrjob import arguments, conf
from daskmr.mrjob.compat import translate_jobconf_dict
from daskmr.mrjob.surroundings import Surroundings
from daskmr.mrjob.uploads import Uploads
from daskmr.mrjob.util import random_identifier

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob

log = logging.getLogger("mrjob")

#: How the options that add up are combined. Of any other, the last value counts.
_COMBINERS: dict[str, Callable[..., Any]] = {
    "cmdenv": conf.combine_local_envs,
    "jobconf": lambda *jobconfs: conf.combine_jobconfs(*map(_under_both_names, jobconfs)),
    "local_tmp_dir": conf.combine_paths,
    "py_files": conf.combine_path_lists,
    "upload_archives": conf.combine_path_lists,
    "upload_dirs": conf.combine_path_lists,
    "upload_files": conf.combine_path_lists,
}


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
        files = conf.load_opts_from_mrjob_confs(self.runner or "inline", job.options.conf_paths)
        places = [*(section for _, section in files), {"jobconf": job.jobconf()}, vars(job.options)]
        self._options = conf.combine_opts(_COMBINERS, *places)
        self.key = f"{self.value('label') or type(job).__name__}.{random_identifier()}"

    def value(self, name: str) -> Any:
        """Return a setting that has one value."""
        return self._options.get(name)

    def items(self, name: str) -> list[Any]:
        """Return a setting that is a list."""
        return conf.combine_lists(self.value(name))

    def jobconf(self, step: Any) -> dict[str, str]:
        """Return the Hadoop settings of a step, under both their names. The step's own win."""
        return conf.combine_jobconfs(self.value("jobconf"), _under_both_names(step["jobconf"]))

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
        expanded = conf.combine_path_lists
        uploads.extend("file", self.items("upload_files") + expanded(job.files()))
        uploads.extend("folder", self.items("upload_dirs") + expanded(job.dirs()))
        uploads.extend("archive", self.items("upload_archives") + expanded(job.archives()))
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
            next(iter(job.options.args), "-"),
        )

    def _cmdenv(self) -> dict[str, str]:
        given = self.value("cmdenv") or {}
        found = {name: str(value) for name, value in given.items() if value is not None}
        # As in mrjob, a search path is put ahead of the present one, and does not replace it.
        for name in found.keys() & os.environ.keys():
            if name.endswith("PATH"):
                found[name] += os.pathsep + os.environ[name]
        return found


def _under_both_names(jobconf: dict[str, Any] | None) -> dict[str, Any]:
    return translate_jobconf_dict(jobconf or {})
