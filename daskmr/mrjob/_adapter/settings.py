"""The settings of one run, gathered from ``mrjob.conf``, the job's class and its command line."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from daskmr.errors import MissingInputError, PlanError
from daskmr.mrjob import conf
from daskmr.mrjob._adapter import arguments
from daskmr.mrjob._adapter.environment import Environment, Kind, Upload
from daskmr.mrjob.compat import translate_jobconf_dict
from daskmr.mrjob.util import expand_path, random_identifier
from daskmr.serialize.side_files import SideFile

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
        self._uploads: dict[str, Upload] = {}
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
        partitioner = job.partitioner() or ""
        for_hadoop = {
            "HADOOP_INPUT_FORMAT": job.hadoop_input_format(),
            "HADOOP_OUTPUT_FORMAT": job.hadoop_output_format(),
            "LIBJARS": job.libjars(),
            "PARTITIONER": partitioner and not partitioner.endswith(".KeyFieldBasedPartitioner"),
        }
        for name in names + [name for name, value in for_hadoop.items() if value]:
            log.warning("ignoring %s, which has no meaning on daskmr", name)

    def for_tasks(
        self, named: Sequence[str], *, send_files: Callable[[], bool]
    ) -> tuple[tuple[str, ...], Environment]:
        """Return the tasks' command line and environment. For a cluster, ``send_files()``.

        Tasks also get the files at the relative paths that commands have ``named``.
        """
        job = self.job
        declared: dict[Kind, Any] = {
            "file": (self.value("upload_files"), job.files()),
            "folder": (self.value("upload_dirs"), job.dirs()),
            "archive": (self.value("upload_archives"), job.archives()),
        }
        for kind, (of_options, of_class) in declared.items():
            for path in conf.combine_lists(of_options, conf.combine_path_lists(of_class)):
                self._upload(kind, path)
        importable = tuple(self._upload("file", path) for path in self.items("py_files"))
        words: list[str] = []
        for given in arguments.as_typed(job.arg_parser, job._command_line):
            if given.dest in job._file_args:
                names = [self._upload("file", path, may_rename=True) for path in given.values]
                words += given._replace(values=names).words()
            elif given.dest in job._passed_on:
                words += given.words()
        for name in named:
            if name.split(os.sep)[0] not in self._uploads:
                self._uploads[name] = Upload("file", path := os.path.abspath(name), name, path)
        uploads = tuple(self._uploads.values())
        if uploads and send_files():
            uploads = tuple(item._replace(source=SideFile(item.path)) for item in uploads)
        first_input = next(iter(job.options.args), "-")
        around = self.key, uploads, importable, self._cmdenv(), first_input, tuple(named)
        return tuple(words), Environment(*around)

    def _upload(self, kind: Kind, given: str, *, may_rename: bool = False) -> str:
        """Add ``path`` or ``path#name``, and return its name in the working folder."""
        is_renamed = "#" in given and not os.path.exists(given)
        typed, _, chosen = given.rpartition("#") if is_renamed else (given, "", "")
        path = os.path.abspath(expand_path(typed.removeprefix("file://")) or "")
        if not (os.path.isdir if kind == "folder" else os.path.isfile)(path):
            raise MissingInputError(f"no such {kind} to give to the tasks", place=typed)
        name = chosen.rstrip("/") or os.path.basename(path)
        if name != os.path.basename(name) or name in (".", ".."):
            raise PlanError(f"the name after # in {given!r} must be a plain file name")
        stem, suffix = os.path.splitext(name)
        numbers = itertools.count(1)
        while (old := self._uploads.get(name)) and (old.kind, old.path) != (kind, path):
            if chosen or not may_rename:
                raise PlanError(
                    f"the {old.kind} {old.path} and the {kind} {path} are both {name!r};"
                    " rename one: path#name"
                )
            name = f"{stem}-{next(numbers)}{suffix}"
        self._uploads[name] = Upload(kind, path, name, path)
        return name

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
