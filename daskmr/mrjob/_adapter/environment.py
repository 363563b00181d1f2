"""What a task of an ``MRJob`` finds around it: a working folder, variables and streams."""

from __future__ import annotations

import codecs
import io
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import IO, Any, Literal, NamedTuple

from daskmr.core.context import TaskContext, count, current
from daskmr.mrjob.compat import jobconf_from_env, translate_jobconf_dict
from daskmr.mrjob.parse import COUNTER_LINE
from daskmr.mrjob.util import save_current_environment, save_sys_path, unarchive
from daskmr.serialize.settings.messages import stdout_handlers_to
from daskmr.serialize.side_files import SideFile

Kind = Literal["file", "folder", "archive"]

_REPORT = "reporter:counter:"
#: A task's line waits for its end, so that tasks do not mix theirs, but only up to this length.
_MOST_HELD = 4096

# All of this belongs to the whole process, so tasks in the threads of one worker take turns.
_turn = threading.RLock()
_entered: list[TaskContext] = []


class Upload(NamedTuple):
    """A file or a folder at ``path`` on the driver, which tasks know by ``name``."""

    kind: Kind
    path: str
    name: str
    #: Where a task finds it: at ``path`` on this machine, and in a ``SideFile`` on any other.
    source: str | os.PathLike[str]

    def __essence__(self) -> object:
        """Return what a checkpoint compares."""
        return self.kind, self.name, SideFile(self.path)

    def copy_into(self, folder: str) -> None:
        """Give a task its own copy, so that it harms no other task if it changes it."""
        copy: Any = {"file": shutil.copy, "folder": shutil.copytree, "archive": unarchive}
        os.makedirs(os.path.dirname(target := os.path.join(folder, self.name)), exist_ok=True)
        copy[self.kind](os.fspath(self.source), target)


class Environment(NamedTuple):
    """What all tasks of a job are given."""

    job_key: str
    uploads: tuple[Upload, ...]
    #: Names in the working folder to import from.
    importable: tuple[str, ...]
    cmdenv: Mapping[str, str]
    first_input: str
    #: The names of the uploads that commands name.
    named: tuple[str, ...] = ()

    def __essence__(self) -> object:
        """Return what a checkpoint compares. Each run has its own ``job_key``."""
        return self.uploads, self.importable, self.cmdenv

    def enter(self, step_num: int, role: str, jobconf: Mapping[str, str]) -> None:
        """Set it up until the running task ends. A mapper and its combiner share one."""
        task = current()
        stack = task.cleanup
        stack.enter_context(_turn)
        if _entered and _entered[-1] is task:
            return
        _entered.append(task)
        stack.callback(_entered.pop)

        # Windows cannot remove a file that the job has left open, which is no reason to fail.
        temporary = TemporaryDirectory(prefix="daskmr-task-", ignore_cleanup_errors=True)
        folder = stack.enter_context(temporary)
        for upload in self.uploads:
            upload.copy_into(folder)
        stack.enter_context(chdir(folder))
        stack.enter_context(save_sys_path())
        sys.path += [folder, *(os.path.join(folder, name) for name in self.importable)]
        stack.callback(_forget_modules_in, folder, set(sys.modules))

        stack.callback(_read_time_zone)
        stack.enter_context(save_current_environment())
        os.environ.update(self.variables(folder, step_num, role, jobconf))
        if role != "reducer" and step_num == 0:
            set_input_file(self.first_input)
        os.environ.update(self.cmdenv)
        _read_time_zone()

        stream: Any = _TaskStream(sys.stderr, step_num)
        stack.callback(stream.finish)
        for redirect in stdout_handlers_to, redirect_stdout, redirect_stderr:
            stack.enter_context(redirect(stream))

    def variables(
        self, folder: str, step_num: int, role: str, jobconf: Mapping[str, str]
    ) -> dict[str, str]:
        """Return ``jobconf``, and what Hadoop would tell the running task of itself."""
        is_map, n = role != "reducer", current().metrics.partition
        name = f"{self.job_key}_{'mapper' if is_map else 'reducer'}_{step_num:04}{n}"
        settings = {
            "mapreduce.job.id": self.job_key,
            "mapreduce.job.local.dir": folder,
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": f"attempt_{name}_0",
            "mapreduce.task.ismap": str(is_map).lower(),
            "mapreduce.task.partition": str(n),
        }
        for kind in ("files", "archives"):
            some = [item for item in self.uploads if (item.kind == "file") == (kind == "files")]
            given = (f"{item.path}#{item.name}" for item in some)
            placed = (os.path.join(folder, item.name) for item in some)
            settings[f"mapreduce.job.cache.{kind}"] = ",".join(given)
            settings[f"mapreduce.job.cache.local.{kind}"] = ",".join(placed)
        return _as_variables({**jobconf, **settings})


def set_input_file(name: str) -> None:
    """Tell the running mapper, through its environment, which file it reads."""
    os.environ.update(input_variables(name))


def input_variables(name: str) -> dict[str, str]:
    """Return the environment variables that tell a mapper which file it reads."""
    return _as_variables(
        {
            "mapreduce.map.input.file": name if "://" in name else f"file://{name}",
            "mapreduce.map.input.start": str(getattr(name, "start", 0)),
            "mapreduce.map.input.length": str(getattr(name, "length", 0)),
        }
    )


def input_file() -> str:
    """Return the URI of the file that the running mapper reads."""
    return str(jobconf_from_env("mapreduce.map.input.file"))


@contextmanager
def as_if_reading(name: str) -> Iterator[None]:
    """Have the block see another input file. The mapper may be in the middle of its own."""
    wanted = {} if name == input_file() else input_variables(name)
    before = {key: os.environ[key] for key in wanted if key in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        os.environ.update(before)


def _as_variables(jobconf: Mapping[str, str]) -> dict[str, str]:
    settings = translate_jobconf_dict(jobconf)
    return {name.replace(".", "_"): value for name, value in settings.items()}


def _read_time_zone() -> None:
    if sys.platform != "win32":
        time.tzset()


def _forget_modules_in(folder: str, known: set[str]) -> None:
    """Unload what a task imported from its folder. The next job may bring other such modules."""
    for name in sys.modules.keys() - known:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
            del sys.modules[name]


def make_picklable(classes: Iterable[type], stack: ExitStack) -> None:
    """Put each class in its module, until ``stack`` is unwound.

    ``pickle`` writes a class as its name, but a worker gets copies that no module holds.
    """
    for cls in classes:
        try:
            variables = vars(import_module(cls.__module__))
        except Exception:  # The worker may lack the file, or one that the module opens.
            variables = vars(sys.modules.setdefault(cls.__module__, ModuleType(cls.__module__)))
            stack.callback(sys.modules.pop, cls.__module__)
        name = cls.__qualname__
        if name in variables:
            stack.callback(variables.update, {name: variables[name]})
        else:
            stack.callback(variables.pop, name)
        variables[name] = cls


class _TextOrBytes(io.TextIOBase):
    """Takes text or bytes, for a stream that takes only text, as a notebook's does."""

    encoding = "utf-8"

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode

    @property
    def buffer(self) -> _TextOrBytes:
        return self

    def writable(self) -> bool:
        return True

    def write(self, data: str | bytes) -> int:
        self._write_text(data if isinstance(data, str) else self._decode(data))
        return len(data)

    def _write_text(self, text: str) -> None:
        self._stream.write(text)


class _TaskStream(_TextOrBytes):
    """A task's stdout and stderr. Lines that report a counter are counted, as on Hadoop."""

    def __init__(self, stream: IO[str], step_num: int) -> None:
        super().__init__(stream)
        self._step_num, self._rest = step_num, ""

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def _write_text(self, text: str) -> None:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            if match := COUNTER_LINE.match(line):
                count((self._step_num, match[1], match[2]), int(match[3]))
            else:
                self._stream.write(line + "\n")
                self._stream.flush()
        if len(self._rest) > _MOST_HELD:
            self.flush()

    def flush(self) -> None:
        """Write a line that is still open, such as a debugger's prompt, unless it is a counter."""
        if not _REPORT.startswith(self._rest[: len(_REPORT)]):
            rest, self._rest = self._rest, ""
            self._stream.write(rest)
            self._stream.flush()

    def finish(self) -> None:
        """Write a last line that has no end."""
        self._rest += self._decode(b"", final=True)
        if self._rest:
            self.write("\n")


def binary_stream(stream: IO[str]) -> Any:
    """Return a stream that takes bytes, and writes them to ``stream``."""
    if isinstance(stream, io.TextIOBase) and not hasattr(stream, "buffer"):
        return _TextOrBytes(stream)
    return getattr(stream, "buffer", stream)
