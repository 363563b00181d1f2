"""Progress bars in a terminal, one for each stage, and a line for a record that is stuck."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace

from daskmr.core.metrics import JobMetrics, Observer, StageMetrics
from daskmr.monitor.wording import clipped, duration, visible

#: A job that is over sooner than this shows nothing.
DELAY_SECONDS = 1.0

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


def _is_in_debugger(thread: int) -> bool:
    from daskmr.runtime.watching.profiling import frame_of

    frames = traceback.walk_stack(frame_of(thread))
    return any(frame.f_globals.get("__name__") == "bdb" for frame, _ in frames)


class Bars(Observer):
    """Redraws one line of stderr while a stage runs, and leaves it there when the stage ends."""

    live = True

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._thread = threading.get_ident()
        self._stage: StageMetrics | None = None
        #: The length of the line that is on the screen.
        self._drawn = 0
        #: The stuck calls that have been named, and how long the next must have lasted.
        self._named: set[tuple[object, ...]] = set()
        self._patience = 0.0

    def stage_started(self, job: JobMetrics, stage: StageMetrics) -> None:
        self._stage = stage

    def job_progressed(self, job: JobMetrics) -> None:
        # A callback that runs in this process may be waiting at a pdb prompt.
        if not _is_in_debugger(self._thread):
            self._draw(job, self._name_stuck(job))

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        self._draw(job)
        self._end_line()

    def job_finished(self, job: JobMetrics) -> None:
        self._end_line()

    def _name_stuck(self, job: JobMetrics) -> float:
        """Name a stuck record above the bar. Return the longest time that any is stuck."""
        if not self._stage or not any(t.stuck or t.silent for t in self._stage.running()):
            return 0
        from daskmr.monitor.slowness import described, short_place, stuck_tasks

        stuck = stuck_tasks(job)
        for call in stuck:
            # A call that was named before it reached a line of the user's is named again.
            identity = *map(call.get, ("stage", "partition", "place", "key")), not call["line"]
            if identity not in self._named and call["seconds"] >= self._patience:
                # A job whose records are all slow would otherwise name each of them.
                self._patience = 2 * max(self._patience, min(call["seconds"], 5))
                self._named.add(identity)
                text = described(call, "has spent")
                text += f" (at {short_place(call['line'])})" if call["line"] else ""
                self._write(f"\r{' ' * self._drawn}\rdaskmr: {visible(text)}\n")
                self._drawn = 0
        return float(stuck[0]["seconds"]) if stuck else 0

    def _draw(self, job: JobMetrics, stuck: float = 0) -> None:
        if self._stage is not None and time.time() - job.started >= DELAY_SECONDS:
            line = self._line(job, self._stage, stuck)
            self._write("\r" + line.ljust(self._drawn))
            self._drawn = len(line)

    def _line(self, job: JobMetrics, stage: StageMetrics, stuck: float) -> str:
        # tqdm only lays the line out. Its bar objects would time a stage from their first
        # drawing, and bring a thread and a multiprocessing lock of their own.
        from tqdm.std import tqdm

        width = self._columns() - 1
        seconds = (stage.finished or time.time()) - stage.started
        # What an earlier run has done says nothing about this one's pace.
        resumed = [task for task in stage.tasks if task.resumed]
        records = stage.total("records_in") - sum(task.records_in for task in resumed)
        before = replace(stage, tasks=resumed, updates={}).done()
        done = 1 if stage.finished else min(stage.done(), 0.99)
        rate = tqdm.format_sizeof(records / seconds) if seconds > 0 else "?"
        title = visible(f"{stage.number}/{len(job.stages)} {', '.join(stage.steps)}")
        room = max(8, min(40, width - 54))
        return tqdm.format_meter(
            done,
            1,
            seconds,
            ncols=width,
            prefix=clipped(title, room).ljust(room),
            ascii=not (getattr(self._stream, "encoding", None) or "").lower().startswith("utf"),
            bar_format=_LAYOUT + ("{postfix}" if stuck else "<{remaining}{postfix}"),
            postfix=f"stuck for {duration(stuck)}" if stuck else f"{rate:>5} records/s",
            initial=min(done, before),
        )

    def _columns(self) -> int:
        with suppress(AttributeError, OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _end_line(self) -> None:
        if self._drawn:
            self._write("\n")
        self._stage, self._drawn = None, 0

    def _write(self, text: str) -> None:
        # A terminal that has gone away is no reason to lose the job.
        with suppress(OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()
