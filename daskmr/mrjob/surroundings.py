"""What a task of an ``MRJob`` finds around it: a working folder, an environment and streams."""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import IO, Any

from daskmr.core.context import TaskContext, count, current
from daskmr.mrjob.compat import translate_jobconf_dict
from daskmr.mrjob.parse import COUNTER_LINE
from daskmr.mrjob.uploads import Upload
from daskmr.serialize.settings.loggers import stdout_handlers_to

# All of these belong to the whole process, so tasks in the threads of one worker take turns.
_turn = threading.RLock()
_entered: list[TaskContext] = []


class TaskStream(io.TextIOBase):
    """A task's stdout and stderr. It takes text or bytes, and counts what Hadoop would count."""

    encoding = "utf-8"

    def __init__(self, stream: IO[str], step_num: int) -> None:
        self._stream, self._step_num, self._rest = stream, step_num, ""

    @property
    def buffer(self) -> TaskStream:
        return self

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: str | bytes) -> int:
        text = data if isinstance(data, str) else data.decode(errors="backslashreplace")
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            if match := COUNTER_LINE.match(line):
                count((self._step_num, match[1], match[2]), int(match[3]))
            else:
                self._stream.write(line + "\n")
                self._stream.flush()
        return len(data)

    def finish(self) -> None:
        """Write a last line that has no end."""
        if self._rest:
            self.write("\n")


@dataclass(frozen=True)
class Surroundings:
    """What all tasks of a job are given."""

    key: str
    uploads: tuple[Upload, ...]
    #: Names in the working folder to import from.
    importable: tuple[str, ...]
    cmdenv: Mapping[str, str]
    first_input: str

    def enter(self, step_num: int, is_map: bool, jobconf: Mapping[str, str]) -> None:
        """Set them up until the running task ends. A mapper and its combiner have one set."""
        task = current()
        stack = task.cleanup
        stack.enter_context(_turn)
        if _entered and _entered[-1] is task:
            return
        _entered.append(task)
        stack.callback(_entered.pop)
        folder = stack.enter_context(TemporaryDirectory(prefix="daskmr-task-"))
        for upload in self.uploads:
            upload.place(folder)
        stack.enter_context(chdir(folder))
        stack.enter_context(_importing(folder, self.importable))
        stack.callback(_restore_environment, dict(os.environ))
        _export({**jobconf, **self._task_settings(folder, step_num, is_map, task)})
        if is_map and step_num == 0:
            name_input(self.first_input)
        os.environ.update(self.cmdenv)
        _read_time_zone()
        self._redirect(stack, step_num)

    def _task_settings(
        self, folder: str, step_num: int, is_map: bool, task: TaskContext
    ) -> dict[str, str]:
        number = task.metrics.partition
        name = f"{self.key}_{'mapper' if is_map else 'reducer'}_{step_num:04}{number}"
        settings = {
            "mapreduce.job.id": self.key,
            "mapreduce.job.local.dir": folder,
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": f"attempt_{name}_0",
            "mapreduce.task.ismap": str(is_map).lower(),
            "mapreduce.task.partition": str(number),
        }
        for kind in ("files", "archives"):
            some = [item for item in self.uploads if (item.kind == "file") == (kind == "files")]
            given = (f"{item.path}#{item.name}" for item in some)
            placed = (os.path.join(folder, item.name) for item in some)
            settings[f"mapreduce.job.cache.{kind}"] = ",".join(given)
            settings[f"mapreduce.job.cache.local.{kind}"] = ",".join(placed)
        return settings

    def _redirect(self, stack: ExitStack, step_num: int) -> None:
        stream: Any = TaskStream(sys.stderr, step_num)
        stack.callback(stream.finish)
        stack.enter_context(stdout_handlers_to(stream))
        stack.enter_context(redirect_stdout(stream))
        stack.enter_context(redirect_stderr(stream))


def name_input(name: str) -> None:
    """Tell the running mapper, through its environment, which file it reads."""
    _export(
        {
            "mapreduce.map.input.file": name if "://" in name else f"file://{name}",
            "mapreduce.map.input.start": str(getattr(name, "start", 0)),
            "mapreduce.map.input.length": str(getattr(name, "length", 0)),
        }
    )


def _export(jobconf: Mapping[str, str]) -> None:
    for name, value in translate_jobconf_dict(jobconf).items():
        os.environ[name.replace(".", "_")] = value


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.getenv(name) != value})
    _read_time_zone()


def _read_time_zone() -> None:
    if sys.platform != "win32":
        time.tzset()


@contextmanager
def _importing(folder: str, names: tuple[str, ...]) -> Iterator[None]:
    """Let the task import from its folder. The next job may bring other modules by those names."""
    before, known = list(sys.path), set(sys.modules)
    sys.path += [folder, *(os.path.join(folder, name) for name in names)]
    try:
        yield
    finally:
        sys.path[:] = before
        for name in sys.modules.keys() - known:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
                del sys.modules[name]
