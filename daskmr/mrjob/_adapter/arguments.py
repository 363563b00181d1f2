"""The command line of an ``MRJob``: mrjob's flags, daskmr's own, and what tasks get of them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

from daskmr.options import count_or_share

LOCAL_RUNNERS = ("inline", "local")
FOREIGN_RUNNERS = ("dataproc", "emr", "hadoop", "spark")

#: Flags that say how mrjob starts or ships its own processes. They are accepted, with a warning.
IGNORED = (
    "libjars",
    "python_bin",
    "setup",
    "sh_bin",
    "sort_bin",
    "step_output_dir",
    "task_python_bin",
)
#: Options of ``Job.run``. Their ``dest`` has this prefix, to leave the plain names to the job.
RUN_PREFIX = "daskmr_"
_CLEANUPS = "ALL", "CLOUD_TMP", "CLUSTER", "HADOOP_TMP", "JOB", "LOCAL_TMP", "LOGS", "NONE", "TMP"


class _AddToDict(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        name, equals, value = text.partition("=")
        if not equals:
            parser.error(f"{flag} takes NAME=VALUE, not {text!r}")
        setattr(namespace, self.dest, {**(getattr(namespace, self.dest) or {}), name: value})


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _cleanups(text: str) -> list[str]:
    if wrong := [item for item in _items(text) if item not in _CLEANUPS]:
        raise argparse.ArgumentTypeError(f"{wrong[0]!r} is not one of {', '.join(_CLEANUPS)}")
    return _items(text)


def _count(least: int) -> dict[str, Any]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more, not {text}")
        return int(text)

    return {"type": number, "metavar": "N"}


def _keys(text: str) -> list[Any]:
    from daskmr.debug.tracing import keys_spelled

    return keys_spelled(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that every job has."""
    add, hidden = parser.add_argument, argparse.SUPPRESS
    flag: dict[str, Any] = {"action": "store_true", "default": None}
    unset: dict[str, Any] = {"action": "store_false", "default": None}
    listed: dict[str, Any] = {"action": "extend", "type": _items, "metavar": "PATH[#NAME],..."}
    setting: dict[str, Any] = {"action": _AddToDict, "metavar": "NAME=VALUE"}

    add("args", nargs="*", metavar="INPUT", help="files, folders or globs; - or none for stdin")
    add("-h", "--help", action="store_true", help="show this help")
    add("-q", "--quiet", **flag, help="write only errors to stderr")
    add("-v", "--verbose", **flag, help="write more to stderr")
    runners = sorted(LOCAL_RUNNERS + FOREIGN_RUNNERS)
    add("-r", "--runner", choices=runners, metavar="inline|local", help="one process, or all cores")
    add("--num-cores", "--workers", **_count(1), help="use this many processes")
    add("-o", "--output-dir", metavar="DIR", help="write part-00000 and so on here")
    add("--cat-output", **flag, help="print the output even with -o")
    add("--no-cat-output", "--no-output", dest="cat_output", **unset, help="print no output")
    add("--files", dest="upload_files", **listed, help="files for the tasks' working folder")
    add("--dirs", dest="upload_dirs", **listed, help="folders for it")
    add("--archives", dest="upload_archives", **listed, help="zip or tar files to unpack in it")
    add("--py-files", **listed, help="zip files for tasks to import from")
    add("-D", "--jobconf", **setting, help="a Hadoop setting")
    add("--cmdenv", **setting, help="an environment variable for tasks")
    add("-c", "--conf-path", dest="conf_paths", action="append", metavar="FILE", help="mrjob.conf")
    add("--no-conf", dest="conf_paths", action="store_const", const=[], help="read no mrjob.conf")

    for name in ("label", "owner", "hadoop_version", "local_tmp_dir", *IGNORED):
        add("--" + name.replace("_", "-"), help=hidden)
    for name in ("cleanup", "cleanup-on-failure"):
        add(f"--{name}", type=_cleanups, help=hidden)
    for name in ("bootstrap-mrjob", "check-input-paths", "read-logs"):
        add(f"--{name}", action=argparse.BooleanOptionalAction, help=hidden)
    for role in ("mapper", "combiner", "reducer"):
        add(f"--{role}", dest=f"run_{role}", action="store_true", help=hidden)
    add("--step-num", type=int, default=0, help=hidden)

    def add_own(name: str, help: str, **more: Any) -> None:
        add(f"--{name}", dest=RUN_PREFIX + name.replace("-", "_"), help=help, **more)

    add_own("scheduler", "run on this Dask cluster", metavar="ADDRESS")
    add_own("memory", "the budget of each worker, such as 500MB", metavar="SIZE")
    add_own("scratch", "a folder or a URL for the data between stages", metavar="DIR")
    add_own("checkpoint", "save work there, and go on from what is saved", metavar="DIR")
    add_own("partitions", "the number of tasks in a stage", **_count(1))
    add_own("limit", "read only the first N lines", **_count(0))
    skipping = "set aside up to N lines on which the mapper fails, or a share, such as 0.01"
    add_own("skip-errors", skipping, type=count_or_share, metavar="N")
    add_own("rejects", "write those lines here, as JSON Lines", metavar="FILE")
    add_own("report", "write a report of the run", metavar="FILE")
    add_own("trace", "print every pair, in one process", **flag)
    add_own("trace-key", "follow a key", action="extend", type=_keys, metavar="KEY")
    add_own("dashboard", "serve the live dashboard", **flag)
    add_own("progress", "show progress bars", **flag)
    add("--no-progress", dest=RUN_PREFIX + "progress", **unset, help="show none")
    add("--no-compile", dest=RUN_PREFIX + "compile", **unset, help="run no columnar code")


class TypedArgument(NamedTuple):
    """One use of an argument, as it was typed. A positional argument has no ``flag``."""

    dest: str
    flag: str | None
    values: list[str]

    def words(self) -> list[str]:
        """Spell it for another command line."""
        if self.flag and len(self.values) == 1 and self.values[0].startswith("-"):
            return [f"{self.flag}={self.values[0]}"]
        return [self.flag, *self.values] if self.flag else self.values


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Return the arguments of ``parser``. argparse has no public way to list them."""
    return parser._actions


def as_typed(parser: argparse.ArgumentParser, args: Sequence[str]) -> list[TypedArgument]:
    """Tell which argument of ``parser`` each of ``args`` belongs to, converting nothing.

    Tasks get some arguments as they were typed. A second parser, with the same flags, records them.
    """
    found: list[TypedArgument] = []

    class Record(argparse.Action):
        def __call__(self, _: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
            words = [values] if isinstance(values, str) else values or []
            found.append(TypedArgument(self.dest, flag, words))

    copy = argparse.ArgumentParser(add_help=False)
    for action in actions_of(parser):
        copy.add_argument(
            *action.option_strings, dest=action.dest, nargs=action.nargs, action=Record
        )
    copy.parse_known_intermixed_args(args)
    return found
