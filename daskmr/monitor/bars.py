"""Progress bars in a terminal, one for each stage."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from contextlib import suppress

from daskmr.core.metrics import JobMetrics, Observer, StageMetrics
from daskmr.monitor.wording import clipped, visible

#: A job that is over sooner than this shows nothing.
DELAY_SECONDS = 1.0

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def _is_in_debugger(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames()[thread])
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

    def stage_started(self, job: JobMetrics, stage: StageMetrics) -> None:
        self._stage = stage

    def job_progressed(self, job: JobMetrics) -> None:
        # A callback that runs in this process may be waiting at a pdb prompt.
        if not _is_in_debugger(self._thread):
            self._draw(job)

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        self._draw(job)
        self._end_line()

    def job_finished(self, job: JobMetrics) -> None:
        self._end_line()

    def _draw(self, job: JobMetrics) -> None:
        if self._stage is not None and time.time() - job.started >= DELAY_SECONDS:
            line = self._line(job, self._stage)
            self._write("\r" + line.ljust(self._drawn))
            self._drawn = len(line)

    def _line(self, job: JobMetrics, stage: StageMetrics) -> str:
        # tqdm only lays the line out. Its bar objects would time a stage from their first
        # drawing, and bring a thread and a multiprocessing lock of their own.
        from tqdm.std import tqdm

        width = self._columns() - 1
        seconds = (stage.finished or time.time()) - stage.started
        records = stage.total("records_in")
        rate = tqdm.format_sizeof(records / seconds) if seconds > 0 else "?"
        title = visible(f"{stage.number}/{len(job.stages)} {', '.join(stage.steps)}")
        room = max(8, min(40, width - 54))
        return tqdm.format_meter(
            stage.done(),
            1,
            seconds,
            ncols=width,
            prefix=clipped(title, room).ljust(room),
            ascii=not (getattr(self._stream, "encoding", None) or "").lower().startswith("utf"),
            bar_format=_LAYOUT,
            postfix=f"{rate:>5} records/s",
        )

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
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
