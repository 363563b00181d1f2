"""The ``daskmr`` command: its subcommands.

``flags.py`` has the flags that they share, ``scripts.py`` finds the job in a file, and ``stdio.py``
handles standard input and output. ``streaming.py`` is the subcommand for Hadoop streaming.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from daskmr.cli import flags
from daskmr.cli.scripts import Script
from daskmr.cli.stdio import STDIN, data_stream, reads_stdin, source_of, write_pairs
from daskmr.core.version import __version__
from daskmr.debug.exits import explaining, job_error_of, print_failure, users_mistakes
from daskmr.errors import DaskmrError, JobError
from daskmr.io.formats import write_to
from daskmr.monitor.wording import visible
from daskmr.options import SAMPLE, CallOptions, Options, count_or_share

_HELP = ("-h", "--help")


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line ``args``, by default the process's own. Only a failure exits."""
    try:
        commands.main(args, prog_name="daskmr", obj={"owns_process": args is None})
    except SystemExit as end:
        if end.code:
            raise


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
        with explaining(), _debugging() if debug else nullcontext():
            if is_run and script.name is None and script.starts_an_mrjob():
                script.run_as_main()
                return
            with data_stream():
                job = script.load()
            is_mrjob = isinstance(job, type)
            if not is_mrjob:
                super().parse_args(ctx, typed)
                if ctx.params["job"] != argument:
                    ctx.fail("put the job's file first, ahead of the inputs and the options")
                # Options that were not typed are dropped, so that those in the job's file hold.
                given = {name: value for name, value in ctx.params.items() if value is not None}
                ctx.params = given | {"job": job}
                super().invoke(ctx)
            elif is_run:
                job.run()
            else:
                with users_mistakes(), job().make_runner() as runner:
                    if self.name == "check":
                        print(runner.check())
                    else:
                        runner.explain()


def _script_in(args: Sequence[str]) -> str | None:
    if args and args[0] in _HELP:
        return None
    if args and not args[0].startswith("-"):
        return args[0]
    return next((word for word in args if Script.of(word).path.endswith(".py")), None)


class _Commands(click.Group):
    """Imports ``stream`` only if it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*super().list_commands(ctx), "stream"]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name != "stream":
            return super().get_command(ctx, name)
        from daskmr.cli.streaming import stream

        return stream


@click.group(cls=_Commands, context_settings={"help_option_names": _HELP})
@click.version_option(__version__, message="daskmr %(version)s")
def commands() -> None:
    """MapReduce for Python on Dask.

    JOB.py defines a Job, a MapReduceTask, a process() pipeline or an MRJob; :NAME picks one of
    several. INPUT is a file, a folder, an archive, a pattern, a URL, or - for standard input.
    """


@commands.command(cls=_JobCommand)
@flags.reading
@flags.writing
@flags.resources
@flags.planning
@click.option(
    "--skip-errors",
    type=count_or_share,
    metavar="N",
    help="Set aside up to N bad records, or a share of them, such as 0.01 or 1%.",
)
@click.option("--rejects", metavar="FILE", help="Write those records here, as JSON Lines.")
@flags.count("--retries", least=0, help="Try a record again up to N times, in every mapper.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a mapper's call after this.")
@flags.count("--concurrency", help="The calls of each mapper that a task has in flight.")
@flags.count("--limit", least=0, help="Use only the first N records.")
@click.option("--trace", is_flag=True, default=None, help="Print every pair, in one process.")
@click.option("--trace-key", metavar="KEY", multiple=True, help="Follow this key. Can be repeated.")
@click.option("--pdb", is_flag=True, default=None, help="Debug the call that fails.")
@flags.watching
def run(job: Any, inputs: tuple[str, ...], report: str | None = None, **options: Any) -> None:
    """Run a job on INPUT, or on standard input.

    The pairs go to stdout, as key, tab, value, and all else goes to stderr. An MRJob takes
    mrjob's options and gives mrjob's output; see `daskmr run JOB.py --help`.
    """
    from daskmr.engine.launch import cluster_for

    if options.pop("pdb", False) and (reads_stdin(inputs) or sys.stdin is None):
        raise click.UsageError("--pdb needs standard input for its commands; name an input file")
    trace_key = options.pop("trace_key")
    if trace_key and "trace" in options:
        raise click.UsageError("give either --trace or --trace-key")
    if report:
        from daskmr.monitor.report import check_path

        check_path(report)
    if trace_key:
        from daskmr.debug.tracing import keys_spelled

        options["trace"] = [key for text in trace_key for key in keys_spelled(text)]
    if typed := options.keys() & CallOptions.__annotations__.keys():
        options["every_map"] = {name: options.pop(name) for name in typed}
    if options.get("output") == STDIN:
        del options["output"]
    if shape := flags.output_shape(options):
        if "output" not in options:
            raise click.UsageError(
                "stdout always gets key, tab, value; to choose a format or columns, name a file "
                "or a folder with -o"
            )
        options["output"] = write_to(options["output"], **shape)
    reading = flags.reader_options(options)
    on_cluster = reads_stdin(inputs) and cluster_for(Options(**options)) is not None
    limit = options.get("limit")
    with data_stream() as data, source_of(inputs, limit, on_cluster, **reading) as source:
        with users_mistakes():
            result = job.run(source, **options)
        try:
            if "output" not in options:
                write_pairs(result, data)
        finally:
            for line in sorted(f"{name}: {total:,}" for name, total in result.counters.items()):
                print(f"daskmr: counter {visible(line)}", file=sys.stderr)
            if report:
                result.report.save(report)


@commands.command(cls=_JobCommand)
@flags.reading
@flags.resources
@flags.planning
def explain(job: Any, inputs: tuple[str, ...], **options: Any) -> None:
    """Print the stages that a run would have, and the reason for each choice."""
    reading = flags.reader_options(options)
    with source_of(inputs, **reading) if inputs else nullcontext() as source:
        job.explain(source, **options)


@commands.command(cls=_JobCommand)
@flags.reading
@flags.count("--limit", help=f"Use the first N records. Default: {SAMPLE}.")
def check(job: Any, inputs: tuple[str, ...], limit: int = SAMPLE, **reading: Any) -> None:
    """Test, on a sample, that the answer does not depend on how the work is shared out."""
    with data_stream(), source_of(inputs, limit, **reading) as source:
        passed = job.check(source, limit=limit)
    print(passed)


@contextmanager
def _debugging() -> Iterator[None]:
    """After a ``JobError`` in the block, replay it under the debugger and end the process."""
    try:
        yield
    except SystemExit as end:
        # An MRJob has explained its failure itself by now.
        if isinstance(error := job_error_of(end.__context__), JobError):
            _debug(error)
        raise
    except JobError as error:
        print_failure(error)
        _debug(error)
        sys.exit(1)


@data_stream()
def _debug(error: JobError) -> None:
    import pdb

    try:
        error.replay()
    except DaskmrError as reason:
        print(f"daskmr: there is nothing to debug: {reason}", file=sys.stderr)
    except (Exception, SystemExit) as again:
        debugger = pdb.Pdb(stdout=sys.stderr)
        # Given a stream, it would otherwise read commands without line editing or history.
        debugger.use_rawinput = sys.stdin.isatty()
        debugger.reset()
        debugger.interaction(None, again.__traceback__)
    else:
        print(
            "daskmr: the call did not fail when it was repeated here; it may depend on earlier "
            "calls or on its machine. Try `daskmr check`, or --workers 1",
            file=sys.stderr,
        )
