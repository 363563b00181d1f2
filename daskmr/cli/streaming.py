"""``daskmr stream``: a Hadoop streaming job, as an ``MRJob`` of one step with commands."""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from daskmr.cli import flags
from daskmr.debug.exits import explaining
from daskmr.memory.budget import calm_collector

_MAPPERS, _REDUCERS = "mapreduce.job.maps", "mapreduce.job.reduces"
#: Hadoop's flags that name a Java class or the like, with the values that mean what daskmr does.
_USUAL = {
    "inputformat": ("TextInputFormat", "KeyValueTextInputFormat"),
    "outputformat": ("TextOutputFormat",),
    "partitioner": ("KeyFieldBasedPartitioner", "HashPartitioner"),
    "io": ("text",),
    "inputreader": (),
    "conf": (),
}
#: Those that cannot change the lines of the output, each with whether it has a value.
_IGNORED = {
    **dict.fromkeys(("libjars", "fs", "jt", "mapdebug", "reducedebug"), True),
    **dict.fromkeys(("lazyOutput", "background"), False),
}
#: The flags that an ``MRJob`` has too, under the same names.
_SHARED = "scheduler", "workers", "partitions", "memory", "scratch", "checkpoint", "limit", "report"
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_SHELL_OPERATOR = re.compile(r"(?<!\S)(\|\|?|&&|;|<|2?>>?|2>&1)(?!\S)")


class _Command(click.Command):
    """Reads Hadoop's spelling, in which ``-input`` and ``-file`` may each have several values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["sorts"] = "-input" in args or "-mapper" in args
        return super().parse_args(ctx, list(self._spelled_out(ctx, args)))

    def _spelled_out(self, ctx: click.Context, args: list[str]) -> Iterator[str]:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        has_value = {name: not each.is_flag for each in options for name in each.opts}
        words, flag = iter(args), ""
        for word in words:
            if word == "--":
                yield from (word, *words)
            elif word.startswith("-") and word != "-":
                # Click would take a misspelt `-outptu` for `-o utptu`.
                if re.match("-[^-D].", word) and word not in has_value:
                    raise click.NoSuchOption(word, possibilities=_like(word, has_value), ctx=ctx)
                yield (flag := word)
                if has_value.get(word) and (value := next(words, None)) is not None:
                    yield value
            elif "-input" in args and flag in ("-input", "-file"):
                yield from (flag, word)
            else:
                yield word


def _like(word: str, names: Any) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(word, names, n=1)


def _setting(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if wrong := [text for text in given if text.find("=") < 1]:
        raise click.BadParameter(f"{wrong[0]!r} is not of the form NAME=VALUE")
    return dict(text.split("=", 1) for text in given)


def _command(ctx: click.Context, option: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    if not given.strip():
        raise click.BadParameter("the command is empty")
    if found := _SHELL_OPERATOR.search(_QUOTED.sub("_", given)):
        raise click.BadParameter(
            f"no shell runs the command, so the program would get {found[1]} as an argument. Put"
            " it in quotes if that is meant, or else write: sh -c 'the whole command'"
        )
    identity = f"org.apache.hadoop.mapred.lib.Identity{str(option.name).title()}"
    if (given.startswith("org.apache.") and given != identity) or given == "aggregate":
        raise click.BadParameter(f"{given} is part of Hadoop; give a program that reads lines")
    return given


def _only_usual(ctx: click.Context, option: click.Parameter, given: str | None) -> None:
    usual = _USUAL[str(option.name)]
    if given is not None and given.rpartition(".")[2] not in usual:
        known = f"has only {' and '.join(usual)}" if usual else "reads lines, and settings from -D"
        raise click.BadParameter(f"{given} needs Hadoop; daskmr {known}")


def _ignored(ctx: click.Context, option: click.Parameter, given: object) -> None:
    if given:
        print(f"daskmr: ignoring {option.opts[0]}, which has no meaning here", file=sys.stderr)


def _hadoops_own(command: Any) -> Any:
    hidden: dict[str, Any] = {"hidden": True, "expose_value": False}
    for name in _USUAL:
        command = click.option(f"-{name}", callback=_only_usual, **hidden)(command)
    for name, has_value in _IGNORED.items():
        flag = click.option(f"-{name}", is_flag=not has_value, callback=_ignored, **hidden)
        command = flag(command)
    return command


def _program(role: str, help: str) -> Callable[[Any], Any]:
    return click.option(f"--{role}", f"-{role}", metavar="CMD", callback=_command, help=help)


def _several(*names: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, **more)


@click.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help", "-help"]})
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@_program("mapper", "Gets the lines of the input, and writes key, tab, value.")
@_program("combiner", "Gets some of a mapper's lines, sorted by key.")
@_program("reducer", "Gets all the lines of its keys, sorted by key.")
@flags.count("--reducers", "-numReduceTasks", least=0, help="How many reducers run. Default: 1.")
@_several("-input", "listed", metavar="PATH", help="An INPUT, or several with commas between.")
@click.option("-o", "--output", "-output", metavar="DIR", help="Write parts here. Default: stdout.")
@_several(
    *("--file", "--files", "-file", "-files", "-cacheFile", "files"),
    metavar="PATH[#NAME]",
    help="Files or folders for the programs' working folder.",
)
@_several(
    *("--archives", "-archives", "-cacheArchive"),
    metavar="PATH[#NAME]",
    help="Zip or tar files to unpack there.",
)
@_several(
    *("-D", "-jobconf", "settings"), metavar="NAME=VALUE", callback=_setting, help="A job setting."
)
@_several(
    *("--cmdenv", "-cmdenv"),
    metavar="NAME=VALUE",
    callback=_setting,
    help="A variable for programs.",
)
@click.option(
    "--whole-files/--cut-files",
    default=None,
    help="Default: cut a file only for a mapper that is seen to treat each line by itself.",
)
@flags.resources
@flags.count("--partitions", help="Tasks that map. Default: by the size of the data.")
@flags.count("--limit", least=0, help="Use only the first N lines.")
@click.option("--explain", is_flag=True, help="Print the stages, and run nothing.")
@flags.watching
@click.option("-q", "--quiet", is_flag=True, help="Show no counters, and no program's stderr.")
@click.option("-v", "--verbose", "-verbose", is_flag=True, help="Show each program's last status.")
@_hadoops_own
@click.pass_context
def stream(ctx: click.Context, /, **given: Any) -> None:
    """Run programs that read and write lines, as Hadoop streaming does.

    A program may be in any language. No shell runs its command, and the files that the command
    names go with it. With no reducer, the mapper's lines are the output; but with -input or
    -mapper they are sorted, as on Hadoop, unless there is -numReduceTasks 0.
    """
    is_local = not (given["client"] or "DASK_SCHEDULER_ADDRESS" in os.environ)
    if is_local and not (given["dashboard"] or given["explain"] or given["workers"] == 1):
        _warm_up(given)
    ctx.with_resource(calm_collector())
    if ctx.obj and ctx.obj["owns_process"]:
        # No Python of the user's runs here, so the exit need not spend 0.08 s on finding cycles.
        ctx.call_on_close(gc.freeze)
    from daskmr.mrjob.job import MRJob

    step = _step(given, ctx.meta["sorts"])

    class Streaming(MRJob):
        def steps(self) -> list[Any]:
            return [step]

    try:
        job = Streaming([*_mrjob_flags(given, step["jobconf"]), *_inputs(given)])
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    with explaining():
        if given["explain"]:
            job.make_runner().explain()
            return
        if is_local and not (given["files"] or given["archives"]):
            _look_for_reducer(given, step["jobconf"])
        job.run_job()


def _look_for_reducer(given: dict[str, Any], jobconf: dict[str, str]) -> None:
    """Refuse a misspelt reducer now, and not when all the mappers have run."""
    from daskmr.mrjob._adapter.programs import commands
    from daskmr.mrjob.compat import jobconf_from_dict

    command = given["reducer"] or commands.IDENTITY_REDUCER
    if command != commands.IDENTITY_REDUCER and jobconf_from_dict(jobconf, _REDUCERS) != "0":
        name = commands.words_of(command)[0]
        if not commands.can_be_found(name, given["cmdenv"].get("PATH")):
            raise click.BadParameter(f"there is no program {name!r}", param_hint="--reducer")


def _warm_up(given: dict[str, Any]) -> None:
    """Start the pool's processes first of all, so that they and the driver import side by side."""
    from daskmr.engine.local import pool

    modules = ["daskmr.mrjob._adapter.programs.running"]
    if given["reducer"] or given["combiner"]:
        modules += ["daskmr.mrjob._adapter.programs.sorting", "daskmr.runtime.columns.sort_columns"]
    count = given["workers"] or pool.core_count()
    with explaining():
        pool.warm_up(min(count, given["partitions"] or count), modules)


def _step(given: dict[str, Any], sorts: bool) -> Any:
    from daskmr.mrjob._adapter.programs.commands import IDENTITY_MAPPER, IDENTITY_REDUCER
    from daskmr.mrjob.compat import jobconf_from_dict, translate_jobconf_dict
    from daskmr.mrjob.step import MRStep

    mapper, combiner, reducer = given["mapper"], given["combiner"], given["reducer"]
    if not (mapper or combiner or reducer):
        raise click.UsageError("give a program to run, as in: --mapper 'python mapper.py'")
    own = {_REDUCERS: 0 if reducer == "NONE" else given["reducers"]}
    if given["whole_files"]:
        own["mapreduce.input.fileinputformat.split.minsize"] = sys.maxsize
    elif given["whole_files"] is not None:
        own["mapreduce.input.fileinputformat.split.maxsize"] = 0
    chosen = {name: str(value) for name, value in own.items() if value is not None}
    jobconf = given["settings"] | translate_jobconf_dict(chosen)
    if jobconf_from_dict(jobconf, _REDUCERS, "-1") == "-1":
        jobconf |= translate_jobconf_dict({_REDUCERS: "1" if reducer or combiner or sorts else "0"})
    if jobconf_from_dict(jobconf, "mapreduce.output.fileoutputformat.compress") == "true":
        print("daskmr: ignoring the setting to compress the output", file=sys.stderr)
    return MRStep(
        mapper_cmd=mapper or IDENTITY_MAPPER,
        combiner_cmd=combiner,
        reducer_cmd=reducer or IDENTITY_REDUCER,
        jobconf=jobconf,
    )


def _mrjob_flags(given: dict[str, Any], jobconf: dict[str, str]) -> Iterator[str]:
    """Yield the flags with which an ``MRJob`` does the same."""
    from daskmr.mrjob.compat import jobconf_from_dict

    # There is no Python to compile, so the compiler need not be imported.
    yield from ("--no-conf", "--no-compile")
    partitions = given["partitions"] or jobconf_from_dict(jobconf, _MAPPERS)
    given = given | {"partitions": partitions, "scheduler": given["client"]}
    yield from (f"--{name}={given[name]}" for name in _SHARED if given[name] is not None)
    yield from (f"--{name}" for name in ("dashboard", "quiet", "verbose") if given[name])
    yield from (f"--cmdenv={name}={value}" for name, value in given["cmdenv"].items())
    yield from (f"--archives={paths}" for paths in given["archives"])
    for path in (path for paths in given["files"] for path in paths.split(",")):
        yield f"--{'dirs' if os.path.isdir(path.partition('#')[0]) else 'files'}={path}"
    if given["output"] not in (None, "-"):
        yield f"--output-dir={given['output']}"
    if given["progress"] is not None:
        yield "--progress" if given["progress"] else "--no-progress"


def _inputs(given: dict[str, Any]) -> list[str]:
    listed = ([text] if os.path.exists(text) else text.split(",") for text in given["listed"])
    paths = [*(path for some in listed for path in some), *given["inputs"]]
    if not paths and not given["explain"] and sys.stdin and sys.stdin.isatty():
        raise click.UsageError("name an input file, or give - to read what you type")
    return [os.path.join(os.curdir, path) if re.match("-.", path) else path for path in paths]
