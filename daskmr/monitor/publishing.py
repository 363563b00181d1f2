"""In the driver: logging a job's figures on its scheduler, in a bounded size."""

from __future__ import annotations

import functools
import json
import os
import socket
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import psutil

from daskmr.core.metrics import JobMetrics
from daskmr.engine.cluster import events
from daskmr.errors import redact
from daskmr.monitor.figures import TOTALS, Figures, counts, figures_of, largest_first, map_texts
from daskmr.monitor.slowness import profile
from daskmr.monitor.wording import clipped, visible

#: Two topics, since Dask keeps the last thousand events of each, and a long job logs more.
RUNNING, ENDED = "daskmr-running", "daskmr-ended"

# The scheduler holds every event in memory, so these limit the size of each.
_CHARACTERS, _NAME_CHARACTERS, _LOG_CHARACTERS = 600, 100, 20_000
_LINES, _FAILURE_LINES = 60, 12
_COUNTERS, _TIMELINE_TASKS = 200, 400

# What a page may show of a job that did not ask for it.
_PUBLIC = {"id", "name", "source", "runner", "submitter", "state", "started", "seconds", "rejected"}
_PUBLIC_OF_STAGE = {"number", "steps", "arrival", "state", "done", "start", "seconds", *TOTALS}
_PUBLIC_OF_STAGE |= {"task_count", "tasks_finished", "tasks_resumed", "skew", "tasks"}


def ask_for_page(client: Any) -> None:
    """Have the scheduler serve the page, or say how to start one that does."""
    try:
        client.run_on_scheduler(_add_page)
    except Exception as error:  # Whatever it is, the job can run without its page.
        print(
            f"daskmr: the scheduler cannot add the page of jobs ({visible(repr(error))}). Install "
            "this version of daskmr there, and start it with --preload daskmr.monitor.preload",
            file=sys.stderr,
        )


def _add_page(dask_scheduler: Any) -> None:
    from daskmr.monitor.routes import add_page

    add_page(dask_scheduler)


def publish(client: Any, job: JobMetrics, is_private: bool = False) -> None:
    """Log the job as it is now. It ``is_private`` if its user has not asked for the page."""
    # As JSON, since Dask's own encoding refuses huge numbers and some strings.
    data = zlib.compress(json.dumps(brief_of(job) | {"is_private": is_private}).encode(), 1)
    events.log(client, ENDED if job.finished else RUNNING, (client.id, data))


def brief_of(job: JobMetrics) -> Figures:
    """Return what the page shows of a job, and what the scheduler adds to its metrics."""
    brief = figures_of(job, with_tasks=bool(job.finished) and len(job.tasks()) <= _TIMELINE_TASKS)
    counters = largest_first(brief["counters"])
    brief |= {
        "submitter": _submitter(os.getpid()),
        "counters": [_with_short_name(count) for count in counters[:_COUNTERS]],
        "more_counters": max(0, len(counters) - _COUNTERS),
        "log": list(_latest_lines(job)),
        "work": _work(job),
    }
    if brief["failure"]:
        brief["failure"] = "\n".join(_ends(brief["failure"].split("\n"), _FAILURE_LINES // 2))
    bounded: Figures = map_texts(_bounded, brief)
    return bounded


def without_data(brief: Figures) -> Figures:
    """Return a job's names, times and totals, without any key, record, message or line of code."""

    def only(found: Figures, names: set[str]) -> Figures:
        # The other fields stay, as empty values of their types.
        return {name: each if name in names else type(each)() for name, each in found.items()}

    no_profile = {"profile": profile([])}
    return only(brief, _PUBLIC) | {
        **no_profile,
        "stages": [only(stage, _PUBLIC_OF_STAGE) | no_profile for stage in brief["stages"]],
        "work": [each for each in brief["work"] if each[0] != "counter"],
        "is_withheld": True,
    }


@functools.cache
def _submitter(pid: int) -> str:
    program = os.path.basename(sys.argv[0]) if sys.argv else ""
    name = "python" if program in ("", "-", "-c") else program
    return f"{psutil.Process().username()}@{socket.gethostname()} ({name}, pid {pid})"


def _with_short_name(count: Figures) -> Figures:
    return count | {"name": clipped(redact(count["name"]), _NAME_CHARACTERS)}


def _latest_lines(job: JobMetrics) -> Iterator[Figures]:
    room = _LOG_CHARACTERS
    # Another thread adds to the log, so it is copied in one step.
    for time, level, text in reversed(tuple(job.log)):
        text = _bounded(redact(text))
        if (room := room - len(text)) < 0:
            return
        yield {"time": time, "level": level, "text": text}


def _work(job: JobMetrics) -> list[tuple[str, str, float]]:
    """Return (metric, label, value) for what this run has done, without any earlier run's tasks."""
    work: list[tuple[str, str, float]] = []
    counters = Counter[Any]()
    for stage in job.stages:
        tasks = [task for task in stage.all_tasks() if not getattr(task, "resumed", False)]
        for name in (*TOTALS, "skipped"):
            work.append((name, str(stage.number), sum(getattr(t, name, 0) for t in tasks)))
        for task in tasks:
            counters.update(getattr(task, "counters", ()))
    numbers = [count for count in counts(counters) if not isinstance(count["value"], str)]
    by_name = Counter[str]()
    for count in map(_with_short_name, largest_first(numbers)[:_COUNTERS]):
        by_name[count["name"]] += count["value"]
    return work + [("counter", name, value) for name, value in by_name.items()]


def _bounded(text: str) -> str:
    """Cut a long text. It keeps its last lines, since an error ends with its record."""
    if len(text) <= _CHARACTERS:
        return text
    lines = [clipped(line, _CHARACTERS) for line in text.split("\n")]
    lines = _ends(lines, _LINES // 2)
    if sum(map(len, lines)) > 10 * _CHARACTERS:
        lines = _ends(lines, 5)
    return "\n".join(lines)


def _ends(lines: list[str], count: int) -> list[str]:
    return lines if len(lines) <= 2 * count else [*lines[:count], "...", *lines[-count:]]
