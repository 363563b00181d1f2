"""Time a command and follow the memory of its whole process tree."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from time import perf_counter
from typing import NamedTuple

import psutil

INTERVAL = 0.1


class Timing(NamedTuple):
    seconds: float
    peak: int  # the largest sum of resident bytes; pages that processes share count in each
    failure: str | None


class _Watcher(Thread):
    """Samples the tree, and ends it at the time limit, so that the caller can simply wait."""

    def __init__(self, pid: int, limit: float) -> None:
        super().__init__()
        self.root = psutil.Process(pid)
        self.tree = {self.root}
        self.deadline = perf_counter() + limit
        self.finished = Event()
        self.peak = 0
        self.late = False

    def run(self) -> None:
        pause = INTERVAL / 8  # quick at first, or a short run would go unseen
        while not self.finished.wait(pause):
            pause = min(pause * 2, INTERVAL)
            with suppress(psutil.Error):
                self.tree.update(self.root.children(recursive=True))
            self.tree = {process for process in self.tree if process.is_running()}
            self.peak = max(self.peak, sum(map(_resident, self.tree)))
            if perf_counter() > self.deadline:
                self.late = True
                self.end_tree()

    def end_tree(self) -> None:
        for process in self.tree:
            with suppress(psutil.Error):
                process.kill()


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def time_command(command: list[str], env: Mapping[str, str], log: Path, limit: float) -> Timing:
    """Run in the log's folder, with all output going to the log."""
    with log.open("wb") as file:
        start = perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    watcher = _Watcher(process.pid, limit)
    watcher.start()
    try:
        status = process.wait()
        seconds = perf_counter() - start
    finally:
        watcher.finished.set()
        watcher.join()
        watcher.end_tree()  # a JVM that is still shutting down would slow the next contender
    if watcher.late:
        return Timing(seconds, watcher.peak, f"not done after {limit:g} s")
    return Timing(seconds, watcher.peak, f"exit status {status}" if status else None)


def cache_input(path: Path) -> None:
    """Read a file or a folder, so that the first contender does not pay for a cold page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            while stream.read(2**20):
                pass
