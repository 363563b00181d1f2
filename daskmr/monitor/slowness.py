"""The figures that say why a job is slow: stuck tasks, its profile, and heavy keys."""

from __future__ import annotations

import linecache
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from daskmr.core import metrics
from daskmr.core.metrics import JobMetrics, Line, StageMetrics, Stuck
from daskmr.errors import redact
from daskmr.monitor.wording import clipped, duration, percent, size
from daskmr.plan.sizing import COMPILE_BYTES

Figures = dict[str, Any]

#: A task that has sent no progress update for so many seconds is named.
SILENT_SECONDS = 10.0

_KINDS = metrics.USERS, metrics.COMPILED, metrics.FILES, metrics.OURS
_MOST_LINES, _MOST_KEYS, _MOST_STUCK = 8, 5, 5
#: A key must have been sampled about this often before its share means anything.
_SIGHTINGS = 16
#: No advice is given about fewer pairs than this, since no change would be noticed.
_ENOUGH_PAIRS = 10_000


def line_of(line: Line | None) -> Figures | None:
    """Describe a line of the user's code. Only the driver is sure to have its text."""
    if line is None:
        return None
    file, number, function = line
    code = clipped(redact(linecache.getline(file, number).strip()), 200)
    return {"file": file, "line": number, "function": function, "code": code}


def short_place(line: Figures) -> str:
    """Name the result of ``line_of`` without its folder."""
    return f"{os.path.basename(line['file'])}:{line['line']} in {line['function']}"


def _call(stage: StageMetrics, partition: int, worker: str, call: Stuck) -> Figures:
    return {
        "stage": stage.number,
        "partition": partition,
        "worker": worker,
        "seconds": call.seconds,
        "place": call.place and redact(call.place),
        "key": redact(call.key),
        "record": redact(call.record),
        "line": line_of(call.line),
    }


def stuck_tasks(job: JobMetrics) -> list[Figures]:
    """Return the running tasks that are long in one call, or silent. The latter have no record."""
    found = []
    for stage in job.stages:
        for task in stage.running():
            if task.stuck:
                call = task.stuck._replace(seconds=task.stuck.seconds + task.silent)
                found.append((call.seconds, stage, task, call))
            elif task.silent >= SILENT_SECONDS:
                found.append((task.silent, stage, task, Stuck(task.silent, "", "", None, None)))
    found.sort(key=lambda each: -each[0])
    return [_call(s, task.partition, task.worker, call) for _, s, task, call in found[:_MOST_STUCK]]


def slowest_calls(job: JobMetrics) -> list[Figures]:
    """Return the longest calls of the finished tasks, if any was long enough to be named."""
    found = [(s, task, task.slowest) for s in job.stages for task in s.tasks if task.slowest]
    found.sort(key=lambda each: -each[2].seconds)
    return [_call(s, task.partition, task.worker, call) for s, task, call in found[:_MOST_STUCK]]


def described(call: Figures, verb: str) -> str:
    """Put one of ``stuck_tasks`` or ``slowest_calls`` in a sentence."""
    task, time = f"task {call['partition']} of stage {call['stage']}", duration(call["seconds"])
    if not call["key"]:
        return (
            f"{task} has been silent for {time}. Its worker is lost, or is held by one call, such "
            "as a runaway regular expression, whose record map(timeout=) would name"
        )
    what = call["place"] or f"the key {call['key']}"
    return f"{task} {verb} {time} on {what}: {call['record']}"


def profile(stages: Iterable[StageMetrics], with_lines: bool = True) -> Figures:
    """Add up the samples of the tasks that this run has done, or is doing."""
    spent: Counter[Any] = Counter()
    for stage in stages:
        for task in stage.all_tasks():
            if not getattr(task, "resumed", False):
                spent.update(task.profile)
    lines, first = Counter[Line](), dict[tuple[str, int], Line]()
    # A line may also be in a comprehension or a lambda, whose names start with "<".
    for line in sorted(filter(lambda line: type(line) is tuple, spent), key=itemgetter(2))[::-1]:
        lines[first.setdefault(line[:2], line)] += spent[line]
    spent[metrics.USERS] += lines.total()
    kinds = [{"name": kind, "seconds": spent[kind]} for kind in _KINDS]
    hottest = lines.most_common(_MOST_LINES if with_lines else 0)
    return {
        "seconds": sum(spent[kind] for kind in _KINDS),
        "kinds": kinds,
        "lines": [{**(line_of(line) or {}), "seconds": seconds} for line, seconds in hottest],
    }


def not_compiled(job: JobMetrics, spent: Figures) -> list[str]:
    """Say what kept steps in Python: at the planning, or when compiled code met the data."""
    if not job.may_compile and sum(line["seconds"] for line in spent["lines"]) >= 1:
        small = f"the input is under {COMPILE_BYTES // 2**20} MiB or cut into tiny partitions"
        return [f"nothing is compiled if {small}, or with limit= or compile=False"]
    found = []
    for stage in job.stages:
        found += stage.not_compiled
        tallies = sum((task.tallies for task in stage.tasks), Counter[str]())
        for name, count in tallies.items():
            if " fell back on " in name or " left to Python" in name:
                found.append(f"stage {stage.number}: {count:,} {name}")
    return found


def _sender_of(job: JobMetrics, stage: StageMetrics) -> StageMetrics | None:
    """Return the stage whose shuffle ``stage`` receives."""
    if stage.arrival not in ("foldby", "groupby"):
        return None
    return next(s for s in reversed(job.stages[: stage.number - 1]) if s.shuffles)


def heavy_keys(job: JobMetrics, stage: StageMetrics) -> list[Figures]:
    """Return the keys that bring the most values to the reducer, fold or join of ``stage``."""
    sender = _sender_of(job, stage)
    if sender is None:
        return []
    counted, estimated = Counter[str](), Counter[str]()
    total = sender.total("records_mapped")
    # Otherwise a shuffled pair may stand for many values, and only the sender's sample can tell.
    can_count = not sender.combines and total == sender.total("records_out")
    # A sample that missed some of the pairs would mislead.
    is_sampled = sum(task.sampled_pairs for task in sender.tasks) >= total
    if is_sampled and not (can_count and stage.finished):
        sums, sightings = Counter[str](), Counter[str]()
        for key, values, times in (seen for task in sender.tasks for seen in task.sampled_keys):
            sums[key] += values
            sightings[key] += times
        for key, values in sums.items():
            if sightings[key] >= _SIGHTINGS:
                estimated[key] = round(values, 2 - len(str(values)))
    if can_count:
        total = max(total, stage.total("records_in"))
        for key, values in (heavy for task in stage.all_tasks() for heavy in task.heavy_keys):
            # Two long keys can be shortened to the same text.
            counted[key] = max(counted[key], values)
    # Until all keys are counted, a light one is only the heaviest of the first tasks.
    least = 1 if stage.finished else max(1, total / 100)
    return [
        {"key": key, "values": values, "share": min(1.0, values / total), "exact": key in counted}
        for key, values in Counter({**estimated, **counted}).most_common(_MOST_KEYS)
        if values > least
    ]


def _is_hot(heavy: Figures, stage: StageMetrics) -> bool:
    """Tell whether a key's task has twice the work of the others, and holds up the workers."""
    share, workers = heavy["share"], len({task.worker for task in stage.all_tasks()})
    others = stage.partition_count - 1
    is_skewed = others > 0 and share * others >= 2 * (1 - share)
    return is_skewed and share >= min(0.1, 2 / (workers or 1)) and heavy["values"] >= _ENOUGH_PAIRS


def advice(job: JobMetrics, stage: StageMetrics, heaviest: list[Figures]) -> Iterator[str]:
    """Say what to change in a stage, only where its metrics show that it would matter.

    There are four kinds of advice, and the first three need at least 10,000 pairs:

    - One key holds a task up, if it has twice the values that each other task would get and nothing
      combines them. With up to twenty workers it must also have a tenth of all values.
    - A combiner is missing, if one would cut the pairs to a tenth and the reducer gives at most two
      pairs a key.
    - A combiner saves nothing, if it gave more than 90% as many pairs as it took.
    - More memory would help, if the stage spilled.
    """
    first, last, sender = stage.steps[0], stage.steps[-1], _sender_of(job, stage)
    mapped, given = stage.total("records_mapped"), stage.total("records_out")
    if sender and not sender.combines and heaviest and _is_hot(heavy := heaviest[0], stage):
        times = heavy["share"] * stage.partition_count
        yield (
            f"The key {heavy['key']} has {'' if heavy['exact'] else 'about '}"
            f"{percent(heavy['share'])} of the values of '{first}' in stage {stage.number}, or "
            f"{times:,.1f} times a task's even share, and one task "
            "must take them all. Combine them before the shuffle, or split the key, or drop it "
            "if it only stands for missing data."
        )
    if not stage.finished:
        return
    if sender and not sender.combines:
        values, keys = sender.total("records_mapped"), sum(t.tallies["groups"] for t in stage.tasks)
        at_most = keys * sender.task_count
        # A reducer that passes its values on, and does not aggregate them, has nothing to combine.
        aggregates = sender.feeds_reducer and first.startswith("reduce") and mapped <= 2 * keys
        if aggregates and values >= max(_ENOUGH_PAIRS, 10 * at_most):
            yield (
                f"'{first}' in stage {stage.number} got {values:,} values for only {keys:,} "
                f"key{'s' * (keys != 1)}. If it can work on part of a key's values, a combiner or "
                f"a fold would shuffle {at_most:,} pairs or fewer."
            )
    if last.startswith("combine") and mapped >= _ENOUGH_PAIRS and given > 0.9 * mapped:
        yield (
            f"'{last}' in stage {stage.number} saves next to nothing: it took {mapped:,} "
            f"pairs and gave {given:,}. The job would be faster without it."
        )
    if spilled := stage.total("bytes_spilled"):
        yield (
            f"Stage {stage.number} outgrew its memory budget and wrote {size(spilled)} to disk. "
            "If there is memory to spare, raise memory=."
        )
