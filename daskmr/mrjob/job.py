"""``MRJob``, the class that a job inherits from."""

from __future__ import annotations

import argparse
import codecs
import inspect
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, NoReturn, Self

from daskmr.core.context import count
from daskmr.core.records import Pair, Source
from daskmr.errors import DaskmrError, OutputError, PlanError
from daskmr.mrjob._adapter import arguments
from daskmr.mrjob._adapter.environment import binary_stream
from daskmr.mrjob._adapter.inputs import read_input
from daskmr.mrjob._adapter.removed import RemovedFromJob
from daskmr.mrjob._adapter.serializers import Read, Write, equal_key_groups
from daskmr.mrjob.protocol import JSONProtocol as JSONProtocol
from daskmr.mrjob.protocol import RawValueProtocol as RawValueProtocol
from daskmr.mrjob.step import COMMANDS, FUNCTIONS, ROLES, SparkStep
from daskmr.mrjob.step import MRStep as MRStep
from daskmr.mrjob.step import StepFailedException as StepFailedException
from daskmr.mrjob.util import expand_path, log_to_null, log_to_stream, to_lines
from daskmr.options import SAMPLE

if TYPE_CHECKING:
    from daskmr.job import Job
    from daskmr.mrjob.runner import MRJobRunner


class UsageError(DaskmrError):
    """A method was called where it makes no sense."""


class MRJob(RemovedFromJob):
    """A MapReduce job, written as for mrjob.

    Define ``mapper(key, value)``, ``combiner(key, values)`` or ``reducer(key, values)``, with
    their ``_init()`` and ``_final()`` if need be, or else ``steps()``. Each may yield pairs.

    >>> class Lengths(MRJob):
    ...     def mapper(self, _, line):
    ...         yield len(line), 1
    ...     def reducer(self, length, ones):
    ...         yield length, sum(ones)
    >>> list(Lengths([]).to_job().run(["ab", "c", "de"]))
    [(1, 1), (2, 2)]

    ``args`` is the command line, by default the process's own. If it is given, a mistake in it
    raises ``ValueError`` and does not end the process.
    """

    INPUT_PROTOCOL: Any = RawValueProtocol
    INTERNAL_PROTOCOL: Any = JSONProtocol
    OUTPUT_PROTOCOL: Any = JSONProtocol
    #: Paths, relative to the job's file, of what each task finds in its working folder.
    FILES: list[str] = []  # noqa: RUF012
    DIRS: list[str] = []  # noqa: RUF012
    ARCHIVES: list[str] = []  # noqa: RUF012
    #: Hadoop settings for every step.
    JOBCONF: dict[str, Any] = {}  # noqa: RUF012
    #: Whether a reducer gets its values in the order of their encoded bytes.
    SORT_VALUES: bool | None = None
    PARTITIONER: str | None = None
    HADOOP_INPUT_FORMAT: str | None = None
    HADOOP_OUTPUT_FORMAT: str | None = None
    LIBJARS: list[str] = []  # noqa: RUF012

    #: The step whose counters this instance adds to, if a runner's task made it.
    _counted_step: int | None = None
    #: Whether such a task logs its status. If not, ``set_status`` compiles to nothing.
    _shows_status = True
    #: This lets the compiler defer statements that change the instance.
    _is_made_for_each_task = True
    _stdin: Any = None
    _stdout: Any = None
    _stderr: Any = None

    def _undefined(self, *args: Any) -> Any:
        raise NotImplementedError

    mapper: Any = _undefined
    combiner: Any = _undefined
    reducer: Any = _undefined
    mapper_raw: Any = _undefined
    mapper_init: Any = _undefined
    mapper_final: Any = _undefined
    combiner_init: Any = _undefined
    combiner_final: Any = _undefined
    reducer_init: Any = _undefined
    reducer_final: Any = _undefined

    def __init__(self, args: Sequence[str] | None = None) -> None:
        for old, new in ("configure_options", "configure_args"), ("load_options", "load_args"):
            # The old method would never be called. A job that has the new one too is fine.
            if self._overrides(old) and not self._overrides(new):
                getattr(super(), old)  # This raises the error that names the replacement.
        self._passed_on: set[str] = set()
        self._file_args: set[str] = set()
        self._command_line = list(sys.argv[1:] if args is None else map(os.fspath, args))
        # A job's own flag wins over one of daskmr's, which its author never knew of.
        self.arg_parser = argparse.ArgumentParser(
            usage="%(prog)s [options] [INPUT ...]", add_help=False, conflict_handler="resolve"
        )
        if args is not None:
            self.arg_parser.error = _raise_value_error  # type: ignore[method-assign]
        self.configure_args()
        self.load_args(self._command_line)

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(MRJob, name)

    def configure_args(self) -> None:
        """Define the command line. Call this first when you override it."""
        arguments.add_arguments(self.arg_parser)

    def load_args(self, args: Sequence[str]) -> None:
        """Read the command line into ``self.options``. Call this first when you override it."""
        self.options, unknown = self.arg_parser.parse_known_intermixed_args(args)
        # Those runners have flags of their own, and are refused in plainer words later.
        if unknown and getattr(self.options, "runner", None) not in arguments.FOREIGN_RUNNERS:
            self.arg_parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        traces = (arguments.RUN_PREFIX + name for name in ("trace", "trace_key"))
        if all(getattr(self.options, name, None) for name in traces):
            self.arg_parser.error("give either --trace or --trace-key")
        if getattr(self.options, "help", False):
            self.arg_parser.print_help()
            sys.exit(0)

    def add_passthru_arg(self, *args: Any, **kwargs: Any) -> None:
        """Add an argument, as ``add_argument`` does, that tasks see in ``self.options`` too."""
        self._passed_on.add(self.arg_parser.add_argument(*args, **kwargs).dest)

    def add_file_arg(self, *args: Any, **kwargs: Any) -> None:
        """Add an argument that names a file. Tasks get the file, and see its base name."""
        if kwargs.get("type", str) not in (str, None):
            raise argparse.ArgumentTypeError("a file argument is a string, and takes no type")
        if kwargs.get("action") not in ("store", "append", None):
            raise argparse.ArgumentTypeError("a file argument's action is 'store' or 'append'")
        self._file_args.add(self.arg_parser.add_argument(*args, **kwargs).dest)

    def pass_arg_through(self, opt_str: str) -> None:
        """Let tasks see an argument that exists already, such as ``--runner``."""
        actions = arguments.actions_of(self.arg_parser)
        dests = {item.dest for item in actions if opt_str in (item.dest, *item.option_strings)}
        if not dests:
            raise ValueError(f"the job has no argument {opt_str}")
        self._passed_on |= dests

    def is_task(self) -> bool:
        """Tell whether this instance runs a mapper, a combiner or a reducer."""
        return any(getattr(self.options, f"run_{role}") for role in ROLES)

    def steps(self) -> list[Any]:
        """Return the job's steps. By default there is one, made of the methods that it defines."""
        if hasattr(self, "spark"):
            return [SparkStep(self.spark)]
        methods = {name: getattr(self, name, self._undefined) for name in FUNCTIONS}
        defined = {name: method for name, method in methods.items() if method != self._undefined}
        defined |= {name: defined[name]() for name in defined.keys() & COMMANDS}
        return [MRStep(**defined)] if defined else []

    def input_protocol(self) -> Any:
        """Return the protocol that the first mapper reads with."""
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        """Return the protocol between tasks."""
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        """Return the protocol that the last task writes with."""
        return self.OUTPUT_PROTOCOL()

    def pick_protocols(self, step_num: int, step_type: str) -> tuple[Read, Write]:
        """Return the ``read`` and ``write`` of a step's "mapper", "combiner" or "reducer"."""
        chain = [
            (number, role)
            for number, step in enumerate(self.steps())
            for role in ("mapper", "reducer")
            if step.description(number).get(role, {}).get("type") == "script"
        ]
        # A combiner reads and writes what its mapper writes.
        task = (step_num, "mapper" if step_type == "combiner" else step_type)
        if step_type == "combiner" and self.__step(step_num)["mapper_cmd"]:
            raw = RawValueProtocol()
            return raw.read, raw.write
        if task not in chain:
            raise ValueError(f"step {step_num} has no {step_type} in Python")
        writer = self.output_protocol() if task == chain[-1] else self.internal_protocol()
        if step_type == "combiner":
            return writer.read, writer.write
        reader = self.input_protocol() if task == chain[0] else self.internal_protocol()
        return reader.read, writer.write

    def parse_output(self, chunks: Iterable[bytes]) -> Iterator[Pair]:
        """Yield the pairs in a runner's ``cat_output()``."""
        return map(self.output_protocol().read, to_lines(chunks))

    def map_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's mapper on plain pairs, with its ``_init`` and ``_final``."""
        if not self.__step(step_num)["mapper_raw"]:
            return self.__task("mapper", "mapper", step_num, pairs)
        if len(self.options.args) != 2:
            raise ValueError("mapper_raw takes two arguments: a file's path and its URI")
        return self.__task("mapper", "mapper_raw", step_num, [self.options.args])

    def combine_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's combiner on plain pairs, whose equal keys are next to each other."""
        return self.__task("combiner", "combiner", step_num, equal_key_groups(pairs))

    def reduce_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's reducer on plain pairs, whose equal keys are next to each other."""
        return self.__task("reducer", "reducer", step_num, equal_key_groups(pairs))

    def __step(self, step_num: int) -> Any:
        steps = self.steps()
        if step_num not in range(len(steps)):
            raise ValueError(f"there is no step {step_num}: they go from 0 to {len(steps) - 1}")
        return steps[step_num]

    def __task(self, role: str, name: str, step_num: int, calls: Iterable[Any]) -> Iterator[Pair]:
        step = self.__step(step_num)
        start, fn, finish = step[f"{role}_init"], step[name], step[f"{role}_final"]
        if fn is None:
            raise ValueError(f"step {step_num} has no {role}")
        yield from (start and start()) or ()
        for key, value in calls:
            yield from fn(key, value) or ()
        yield from (finish and finish()) or ()

    def run_mapper(self, step_num: int = 0) -> None:
        """Run one mapper from the input to stdout, as ``--mapper`` does."""
        self.__pipe(self.map_pairs, step_num, "mapper")

    def run_combiner(self, step_num: int = 0) -> None:
        """Run one combiner from sorted input to stdout, as ``--combiner`` does."""
        self.__pipe(self.combine_pairs, step_num, "combiner")

    def run_reducer(self, step_num: int = 0) -> None:
        """Run one reducer from sorted input to stdout, as ``--reducer`` does."""
        self.__pipe(self.reduce_pairs, step_num, "reducer")

    def __pipe(self, process: Any, step_num: int, role: str) -> None:
        read, write = self.pick_protocols(step_num, role)
        pairs = process(map(read, self.__input_lines()), step_num=step_num)
        self.stdout.writelines(write(key, value) + b"\n" for key, value in pairs)

    def __input_lines(self) -> Iterator[bytes]:
        for path in self.options.args or ["-"]:
            if path == "-":
                yield from (line.rstrip(b"\r\n") for line in self.stdin)
                continue
            for split in read_input([path]).splits(1):
                for batch in split.batches():
                    yield from batch.records()

    @property
    def stdin(self) -> Any:
        """The job's standard input, as bytes."""
        if not self._stdin and sys.stdin is None:
            raise PlanError("standard input is closed; name an input file")
        return self._stdin or getattr(sys.stdin, "buffer", sys.stdin)

    @property
    def stdout(self) -> Any:
        """The job's standard output, as bytes."""
        if not self._stdout and sys.stdout is None:
            raise OutputError.closed_stdout()
        return self._stdout or binary_stream(sys.stdout)

    @property
    def stderr(self) -> Any:
        """The job's standard error, as bytes."""
        return self._stderr or (BytesIO() if sys.stderr is None else binary_stream(sys.stderr))

    def sandbox(
        self,
        stdin: Iterable[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        stderr: IO[bytes] | None = None,
    ) -> Self:
        """Replace the job's three streams, by default with empty ``BytesIO`` objects."""
        self._stdin, self._stdout, self._stderr = (s or BytesIO() for s in (stdin, stdout, stderr))
        return self

    def increment_counter(self, group: object, counter: object, amount: int = 1) -> None:
        """Add to a counter of the present step. A comma in either name becomes a semicolon."""
        if not isinstance(amount, int):
            raise TypeError(f"a counter goes up by an int, not by {amount!r}")
        group, counter = str(group).replace(",", ";"), str(counter).replace(",", ";")
        if self._counted_step is None:
            self.__report(f"counter:{group},{counter},{amount:d}")
        else:
            count((self._counted_step, group, counter), amount)

    def set_status(self, msg: object) -> None:
        """Say what the task is doing. A runner shows it under ``--verbose``."""
        if self._counted_step is None:
            self.__report(f"status:{msg}")
        elif self._shows_status:
            logging.getLogger("mrjob").debug("status: %s", msg)

    def __report(self, text: str) -> None:
        self.stderr.write(f"reporter:{text}\n".encode())
        self.stderr.flush()

    def files(self) -> list[str]:
        """Return the files for the working folder. Relative paths start at the current folder."""
        return self._beside_script("FILES")

    def dirs(self) -> list[str]:
        """Return the folders for the working folder."""
        return self._beside_script("DIRS")

    def archives(self) -> list[str]:
        """Return the archives to unpack in the working folder."""
        return self._beside_script("ARCHIVES")

    def libjars(self) -> list[str]:
        """Return the Java archives for Hadoop, of which daskmr makes no use."""
        return self._beside_script("LIBJARS")

    def _beside_script(self, attribute: str) -> list[str]:
        paths = getattr(self, attribute) or ()
        if isinstance(paths, str):
            raise TypeError(f"{attribute} must be a list of paths, such as [{paths!r}]")
        folder = os.path.dirname(self.mr_job_script() or "")
        return [os.path.join(folder, expand_path(path) or "") for path in paths]

    def jobconf(self) -> dict[str, Any]:
        """Return the Hadoop settings for every step."""
        return dict(self.JOBCONF)

    def sort_values(self) -> bool | None:
        """Tell whether reducers get their values sorted."""
        return self.SORT_VALUES

    def partitioner(self) -> str | None:
        """Return the Java class that shares keys out among reducers."""
        return self.PARTITIONER

    def hadoop_input_format(self) -> str | None:
        """Return the Java class that Hadoop would read with."""
        return self.HADOOP_INPUT_FORMAT

    def hadoop_output_format(self) -> str | None:
        """Return the Java class that Hadoop would write with."""
        return self.HADOOP_OUTPUT_FORMAT

    @classmethod
    def mr_job_script(cls) -> str | None:
        """Return the file that defines the job, if there is one."""
        try:
            return inspect.getsourcefile(cls)
        except (TypeError, OSError):
            return None

    @classmethod
    def set_up_logging(
        cls, quiet: bool = False, verbose: bool = False, stream: IO[str] | None = None
    ) -> None:
        """Send the messages of the loggers ``mrjob`` and ``__main__`` to ``stream``."""
        for name in ("mrjob", "__main__"):
            if quiet:
                log_to_null(name)
            else:
                log_to_stream(name, stream, debug=verbose)

    @classmethod
    def run(cls) -> None:
        """Run the job as a command. A failure is explained on stderr, and ends the process."""
        from daskmr.debug.exits import explaining

        with explaining():
            cls().execute()

    def execute(self) -> None:
        """Do what the command line asks for: the whole job, or one task of it."""
        for role in ROLES:
            if getattr(self.options, f"run_{role}"):
                getattr(self, f"run_{role}")(self.options.step_num)
                return
        self.run_job()

    def run_job(self) -> None:
        """Run all steps, with messages to ``self.stderr`` and the output to ``self.stdout``."""
        options = self.options
        with ExitStack() as stack:
            # The loggers are restored afterwards, or a second job would say everything twice.
            for logger in map(logging.getLogger, ("mrjob", "__main__")):
                stack.callback(setattr, logger, "handlers", list(logger.handlers))
                stack.callback(logger.setLevel, logger.level)
            stream: Any = codecs.getwriter("utf-8")(self.stderr, "backslashreplace")
            self.set_up_logging(quiet=options.quiet, verbose=options.verbose, stream=stream)
            shows = options.cat_output or (options.cat_output is None and not options.output_dir)
            stdout = self.stdout if shows else None  # If it is closed, no work is wasted.
            with self.make_runner() as runner:
                runner.run()
                if stdout is not None:
                    stdout.writelines(runner.cat_output())
                    stdout.flush()

    def make_runner(self) -> MRJobRunner:
        """Return a runner for this job and its command line, to use in a ``with`` block."""
        from daskmr.mrjob.runner import MRJobRunner

        if self.is_task():
            raise UsageError("make_runner() runs a whole job, but this instance is a single task")
        return MRJobRunner(self)

    def to_job(self) -> Job:
        """Return the steps as a native ``Job``, which takes any source of lines.

        Its pairs are those that the output protocol reads back. Its counters are named
        ``(step_num, group, name)``. It has that API's rules for shared variables: a list that
        it only appends to is a copy, unless the job runs with ``workers=1``.
        """
        from daskmr.mrjob._adapter.planning import Planner

        # Nothing tells where the job will run, so its files must be able to travel.
        return Planner(self, send_files=lambda: True).job_of_pairs()

    def check(self, sample: object, *, limit: int = SAMPLE) -> str:
        """Test the steps on a path or any source of lines, as ``Job.check`` does."""
        from daskmr.mrjob._adapter.planning import Planner

        if isinstance(sample, str | os.PathLike):
            sample = self.to_source(os.fspath(sample))
        return Planner(self, optimize=False).job_of_pairs().check(sample, limit=limit)

    def to_source(self, *paths: str) -> Source:
        """Return a source that reads ``paths``, or else the job's inputs, as mrjob would."""
        from daskmr.mrjob._adapter.steps import source_for

        return source_for(self, paths or self.options.args)


def _raise_value_error(message: str) -> NoReturn:
    raise ValueError(message)
