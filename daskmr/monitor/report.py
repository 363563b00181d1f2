"""``result.report``: what a run measured, to print, to show in a notebook or to save."""

from __future__ import annotations

import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from daskmr.core.metrics import JobMetrics
from daskmr.errors import OutputError, PlanError, redact
from daskmr.monitor.figures import Figures, figures_of
from daskmr.monitor.slowness import described, short_place
from daskmr.monitor.wording import clipped, duration, number, percent, size, visible

_HEADINGS = ("stage", "tasks", "time", "records in", "records out", "shuffled", "spilled", "skew")
#: A profile of fewer seconds than this has too few samples to print.
_PROFILED_SECONDS = 0.5


def check_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a path with an unknown suffix, or that cannot be written, before any job runs."""
    if "://" in (name := os.fspath(path)):
        raise PlanError(f"a report is saved on this machine, and not at a URL: {redact(name)}")
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm", ".json"):
        raise PlanError(f"a report's name must end in .html or .json, got {name!r}")
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        why = "it is a folder" if file.is_dir() else f"{folder} is not a folder that can be written"
        raise OutputError(f"cannot write the report {file}: {why}")
    return file


class Report:
    """The metrics of a run. It prints as a table, and a notebook shows it with charts."""

    def __init__(self, metrics: JobMetrics) -> None:
        self._metrics = metrics

    def to_dict(self) -> Figures:
        """Return the metrics as plain data, as ``save`` writes them to JSON."""
        return figures_of(self._metrics)

    @property
    def advice(self) -> list[str]:
        """What the metrics suggest changing. Usually nothing."""
        return list(self.to_dict()["advice"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.json`` file, or an ``.html`` page that needs no other file."""
        file = check_path(path)
        if file.suffix.lower() == ".json":
            text = json.dumps(self.to_dict(), indent=2)
        else:
            from daskmr.monitor.pages import render

            text = render("report", job=self.to_dict())
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            raise OutputError(f"cannot write the report {file}: {error.strerror}") from error

    def __repr__(self) -> str:
        return _as_text(self.to_dict())

    def _repr_html_(self) -> str:
        from daskmr.monitor.pages import render

        return render("notebook_report", job=self.to_dict())


def _aligned(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    """Set the first column left, and the others right."""
    cells = [list(map(visible, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    for name, *values in cells:
        yield indent + "  ".join([name.ljust(first), *map(str.rjust, values, widths)])


def _row(stage: Figures) -> list[str]:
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


def _lists(job: Figures) -> Iterator[tuple[str, list[list[str]]]]:
    yield "Counters", [[count["name"], number(count["value"])] for count in job["counters"]]
    for stage in job["stages"]:
        keys = stage["heavy_keys"]
        how = "" if all(key["exact"] for key in keys) else ", estimated from a sample"
        rows = [[clipped(k["key"], 60), number(k["values"]), percent(k["share"])] for k in keys]
        yield f"Heaviest keys of stage {stage['number']}{how}", rows
    if (total := job["profile"]["seconds"]) >= _PROFILED_SECONDS:
        kinds = [(kind["name"], kind["seconds"]) for kind in job["profile"]["kinds"]]
        lines = [
            (clipped(f"{short_place(line)}: {line['code']}", 76), line["seconds"])
            for line in job["profile"]["lines"][:5]
        ]
        for title, spent in ("Time in tasks, sampled", kinds), ("Your hottest lines", lines):
            yield title, [[name, duration(s), percent(s / total)] for name, s in spent if s]
    details = [
        [f"stage {stage['number']}: {count['name']}", number(count["value"])]
        for stage in job["stages"]
        for count in stage["tallies"]
    ]
    if job["rejected"]:
        details.append(["records skipped after an error", number(job["rejected"])])
    yield "Details", details


def _as_text(job: Figures) -> str:
    """Return a table of the stages, followed by counters, keys, its profile and advice."""
    took = f"{job['state']} in {duration(job['seconds'])} on {job['runner']}"
    lines = [
        visible(f"{clipped(job['name'], 200)}: {took}"),
        visible(f"Input: {job['source']}"),
        "",
    ]
    lines += _aligned([_HEADINGS, *map(_row, job["stages"])])
    for title, rows in _lists(job):
        if rows:
            lines += ["", title, *_aligned(rows, "  ")]
    remarks = {
        "Slowest records": [described(call, "spent") for call in job["slowest"]],
        "Not compiled": job["not_compiled"],
        "Advice": job["advice"],
    }
    for title, sentences in remarks.items():
        lines += ["", title] if sentences else []
        for sentence in map(visible, sentences):
            lines += textwrap.wrap(sentence, 96, initial_indent="  - ", subsequent_indent="    ")
    return "\n".join(lines)
