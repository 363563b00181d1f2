"""The subcommands and their options."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from daskmr.cli.debugger import debugging
from daskmr.cli.scripts import Script
from daskmr.cli.streams import STDIN, data_stream, reads_stdin, source_of, write_pairs
from daskmr.core.version import __version__
from daskmr.debug.exits import explaining, users_mistakes
from daskmr.options import SAMPLE, Options

if TYPE_CHECKING:
    from daskmr.result import Result

Decorator = Callable[[Any], Any]

_HELP = ("-h", "--help")
_REJECTS_SHOWN = 10


class _JobCommand(click.Command):
    """Loads the job before it reads the options, since an ``MRJob`` has options of its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        return [] if _script_in(args) else super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        typed: list[str] = ctx.meta["typed"]
        argument = _script_in(typed) or ctx.params["job"]
        script, rest = Script.of(argument), list(typed)
        rest.remove(argument)
        is_run = self.name == "run"
        debug = is_run and "--pdb" in rest
        sys.argv = [script.path, *(word for word in rest if not (debug and word == "--pdb"))]
        with explaining(), debugging() if debug else nullcontext():
            if is_run and script.name is None and script.starts_an_mrjob():
                script.run_as_main()
                return
            with data_stream():
                ctx.obj = job = script.load()
            if not isinstance(job, type):
                super().parse_args(ctx, typed)
                if ctx.params["job"] != argument:
                    ctx.fail("put the job's file first, ahead of the inputs and the options")
                super().invoke(ctx)
            else:
                _do_mrjob(self.name, job)


def _script_in(args: Sequence[str]) -> str | None:
    if args and args[0] in _HELP:
        return None
    if args and not args[0].startswith("-"):
        return args[0]
    return next((word for word in args if Script.of(word).path.endswith(".py")), None)


def _do_mrjob(command: str | None, cls: Any) -> None:
    if command == "run":
        cls.run()
        return
    with users_mistakes(), cls().make_runner() as runner:
        if command == "check":
            print(runner.check())
        else:
            runner.explain()


def _options(*decorators: Decorator) -> Decorator:
    return lambda fn: functools.reduce(lambda inner, outer: outer(inner), decorators[::-1], fn)


def _count(name: str, help: str, least: int = 1, **more: Any) -> Decorator:
    return click.option(name, type=click.IntRange(least), metavar="N", help=help, **more)


_reading = _options(
    click.argument("job", metavar="JOB.py[:NAME]"),
    click.argument("inputs", metavar="[INPUT]...", nargs=-1),
    click.option(
        "--format", metavar="FORMAT", help="text, csv, jsonl or parquet. Default: by the suffix."
    ),
    click.option("--encoding", metavar="NAME", help="That of the inputs. Default: UTF-8."),
)
_resources = _options(
    click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster."),
    _count("--workers", "Local processes. Default: one for each core."),
    _count("--partitions", "Tasks in each stage. Default: by the size of the data."),
    click.option("--memory", metavar="SIZE", help="The budget of each worker, such as 500MB."),
    click.option(
        "--compile/--no-compile", default=None, help="Whether mappers may run as columnar code."
    ),
)


def _given(options: dict[str, Any]) -> Any:
    """Drop the options that were not typed, so that those in the job's file still hold."""
    return {name: value for name, value in options.items() if value is not None}


@click.group(context_settings={"help_option_names": _HELP})
@click.version_option(__version__, message="daskmr %(version)s")
def commands() -> None:
    """MapReduce for Python on Dask.

    JOB.py defines a Job, a MapReduceTask, a process() pipeline or an MRJob; :NAME picks one of
    several. INPUT is a file, a folder, a pattern, a URL, or - for standard input.
    """


@commands.command(cls=_JobCommand)
@_reading
@click.option("-o", "--output", metavar="OUT", help="A file or a folder. Default: stdout.")
@_resources
@_count("--skip-errors", "Set aside up to N bad records.", 0)
@_count("--limit", "Use only the first N records.", 0)
@click.option("--trace", is_flag=True, default=None, help="Print every pair, in one process.")
@click.option("--trace-key", metavar="KEY", multiple=True, help="Follow this key. Can be repeated.")
@click.option("--pdb", is_flag=True, help="Debug the call that fails.")
@click.option("--progress/--no-progress", default=None, help="Default: bars in a terminal.")
@click.option("--dashboard", is_flag=True, default=None, help="Serve a live dashboard.")
@click.option("--report", metavar="FILE", help="Save a report of the run.")
@click.pass_obj
def run(
    loaded: Any,
    /,
    job: str,
    inputs: tuple[str, ...],
    format: str | None,
    encoding: str | None,
    trace_key: tuple[str, ...],
    pdb: bool,
    report: str | None,
    **options: Any,
) -> None:
    """Run a job on INPUT, or on standard input.

    The pairs go to stdout, as key, tab, value, and all else goes to stderr. An MRJob takes
    mrjob's options and gives mrjob's output; see `daskmr run JOB.py --help`.
    """
    from daskmr.engine.launch import cluster_for

    if pdb and reads_stdin(inputs):
        raise click.UsageError("--pdb needs standard input for its commands; name an input file")
    if trace_key and options["trace"]:
        raise click.UsageError("give either --trace or --trace-key")
    if report:
        from daskmr.monitor.report import check_path

        check_path(report)
    if trace_key:
        from daskmr.debug.tracing import keys_spelled

        options["trace"] = [key for text in trace_key for key in keys_spelled(text)]
    if options["output"] == STDIN:
        options["output"] = None
    options = _given(options)
    far = reads_stdin(inputs) and cluster_for(Options(**options)) is not None
    with (
        data_stream() as data,
        source_of(inputs, format, encoding, options.get("limit"), on_cluster=far) as source,
    ):
        with users_mistakes():
            result: Result = loaded.run(source, **options)
        try:
            if "output" not in options:
                write_pairs(result, data)
        finally:
            _tell(result)
            if report:
                result.report.save(report)


def _tell(result: Result) -> None:
    rejected = result.rejected
    lines = [f"skipped {record.place}: {record.error}" for record in rejected[:_REJECTS_SHOWN]]
    if len(rejected) > _REJECTS_SHOWN:
        lines.append(f"skipped {len(rejected):,} records in all")
    lines += sorted(f"counter {name}: {total:,}" for name, total in result.counters.items())
    for line in lines:
        print(f"daskmr: {line}", file=sys.stderr)


@commands.command(cls=_JobCommand)
@_reading
@_resources
@click.pass_obj
def explain(
    loaded: Any,
    /,
    job: str,
    inputs: tuple[str, ...],
    format: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """Print the stages that a run would have, and the reason for each choice."""
    with source_of(inputs, format, encoding) if inputs else nullcontext() as source:
        loaded.explain(source, **_given(options))


@commands.command(cls=_JobCommand)
@_reading
@_count("--limit", f"Use the first N records. Default: {SAMPLE}.", default=SAMPLE)
@click.pass_obj
def check(
    loaded: Any,
    /,
    job: str,
    inputs: tuple[str, ...],
    format: str | None,
    encoding: str | None,
    limit: int,
) -> None:
    """Test, on a sample, that the answer does not depend on how the work is shared out."""
    with data_stream(), source_of(inputs, format, encoding, limit) as source:
        passed = loaded.check(source, limit=limit)
    print(passed)
