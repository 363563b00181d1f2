"""The command line of an ``MRJob``: mrjob's flags, daskmr's own, and what tasks get of them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class _Setting(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        name, equals, value = text.partition("=")
        if not equals:
            parser.error(f"{flag} takes NAME=VALUE, not {text!r}")
        setattr(namespace, self.dest, {**(getattr(namespace, self.dest) or {}), name: value})


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _keys(text: str) -> list[Any]:
    from daskmr.tracing import keys_spelled

    return keys_spelled(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that every job has."""
    add, hidden = parser.add_argument, argparse.SUPPRESS
    flag: dict[str, Any] = {"action": "store_true", "default": None}
    unset: dict[str, Any] = {"action": "store_false", "default": None}
    listed: dict[str, Any] = {"action": "extend", "type": _items, "metavar": "PATH[#NAME],..."}
    setting: dict[str, Any] = {"action": _Setting, "metavar": "NAME=VALUE"}

    add("args", nargs="*", metavar="INPUT", help="files, folders or globs; - or none for stdin")
    add("-h", "--help", action="store_true", help="show this help")
    add("-q", "--quiet", **flag, help="write only errors to stderr")
    add("-v", "--verbose", **flag, help="write more to stderr")
    runners = sorted(LOCAL_RUNNERS + FOREIGN_RUNNERS)
    add("-r", "--runner", choices=runners, metavar="inline|local", help="one process, or all cores")
    add("--num-cores", "--workers", type=int, metavar="N", help="use this many processes")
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
        add(f"--{name}", type=_items, help=hidden)
    for name in ("bootstrap-mrjob", "check-input-paths", "read-logs"):
        add(f"--{name}", action=argparse.BooleanOptionalAction, help=hidden)
    for role in ("mapper", "combiner", "reducer"):
        add(f"--{role}", dest=f"run_{role}", action="store_true", help=hidden)
    add("--step-num", type=int, default=0, help=hidden)

    def add_own(name: str, metavar: str, help: str, **more: Any) -> None:
        add(
            f"--{name}",
            dest=RUN_PREFIX + name.replace("-", "_"),
            metavar=metavar,
            help=help,
            **more,
        )

    add_own("scheduler", "ADDRESS", "run on this Dask cluster")
    add_own("memory", "SIZE", "the budget of each worker, such as 500MB")
    add_own("partitions", "N", "the number of tasks in a stage", type=int)
    add_own("limit", "N", "read only the first N lines", type=int)
    add_own("skip-errors", "N", "set aside up to N lines on which the mapper fails", type=int)
    add_own("report", "FILE", "write a report of the run")
    trace = RUN_PREFIX + "trace"
    add("--trace", dest=trace, **flag, help="print every pair, in one process")
    add("--trace-key", dest=trace, action="extend", type=_keys, metavar="KEY", help="follow a key")
    add("--dashboard", dest=RUN_PREFIX + "dashboard", **flag, help="serve the live dashboard")
    add("--progress", dest=RUN_PREFIX + "progress", **flag, help="show progress bars")


class Given(NamedTuple):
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


def as_typed(parser: argparse.ArgumentParser, args: Sequence[str]) -> list[Given]:
    """Tell which argument of ``parser`` each of ``args`` belongs to, converting nothing."""
    found: list[Given] = []

    class Note(argparse.Action):
        def __call__(self, _: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
            words = [values] if isinstance(values, str) else values or []
            found.append(Given(self.dest, flag, words))

    twin = argparse.ArgumentParser(add_help=False)
    for action in actions_of(parser):
        twin.add_argument(*action.option_strings, dest=action.dest, nargs=action.nargs, action=Note)
    twin.parse_known_intermixed_args(args)
    return found
