"""A report as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from daskmr.monitor.digest import JobDigest, StageDigest
from daskmr.monitor.wording import clipped, duration, number, percent, size, visible

_HEADINGS = ("stage", "tasks", "time", "records in", "records out", "shuffled", "spilled", "skew")


def _aligned(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    """Set the first column left, and the others right."""
    cells = [list(map(visible, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    for name, *values in cells:
        yield indent + "  ".join([name.ljust(first), *map(str.rjust, values, widths)])


def _row(stage: StageDigest) -> list[str]:
    return [
        f"{stage['number']} {', '.join(stage['steps'])}",
        number(stage["task_count"]),
        duration(stage["seconds"]),
        number(stage["records_in"]),
        number(stage["records_out"]),
        size(stage["bytes_shuffled"]),
        size(stage["bytes_spilled"]),
        f"{stage['skew']['ratio']:.1f}x" if stage["skew"] else "-",
    ]


def _lists(job: JobDigest) -> Iterator[tuple[str, list[list[str]]]]:
    yield "Counters", [[count["name"], number(count["value"])] for count in job["counters"]]
    for stage in job["stages"]:
        keys = stage["heavy_keys"]
        how = "" if all(key["exact"] for key in keys) else ", estimated from a sample"
        rows = [[clipped(k["key"], 60), number(k["values"]), percent(k["share"])] for k in keys]
        yield f"Heaviest keys of stage {stage['number']}{how}", rows
    details = [
        [f"stage {stage['number']}: {count['name']}", number(count["value"])]
        for stage in job["stages"]
        for count in stage["tallies"]
    ]
    if job["rejected"]:
        details.append(["records skipped after an error", number(job["rejected"])])
    yield "Details", details


def as_text(job: JobDigest) -> str:
    """Return a table of the stages, followed by counters, keys and advice."""
    took = f"{job['state']} in {duration(job['seconds'])} on {job['runner']}"
    lines = [visible(f"{job['name']}: {took}"), visible(f"Input: {job['source']}"), ""]
    lines += _aligned([_HEADINGS, *map(_row, job["stages"])])
    for title, rows in _lists(job):
        if rows:
            lines += ["", title, *_aligned(rows, "  ")]
    if job["advice"]:
        lines += ["", "Advice"]
    for advice in map(visible, job["advice"]):
        lines += textwrap.wrap(advice, 96, initial_indent="  - ", subsequent_indent="    ")
    return "\n".join(lines)
