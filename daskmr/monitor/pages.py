"""Filling the HTML templates. Every value goes in as visible text, never as markup."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from typing import Any

import jinja2
from markupsafe import Markup

from daskmr.monitor import slowness, wording
from daskmr.monitor.figures import Figures, largest_first


def _tracks(job: Figures) -> list[tuple[str, list[Figures]]]:
    """Give each worker as many rows of the timeline as it had tasks running at once."""
    workers: dict[str, list[list[Figures]]] = defaultdict(list)
    tasks = [task | {"stage": s["number"]} for s in job["stages"] for task in s["tasks"]]
    for task in sorted(tasks, key=lambda task: task["start"]):
        tracks = workers[task["worker"]]
        for track in tracks:
            if track[-1]["start"] + track[-1]["seconds"] <= task["start"] + 0.001:
                track.append(task)
                break
        else:
            tracks.append([task])
    return [(worker, track) for worker in sorted(workers) for track in workers[worker]]


def _finalize(value: Any) -> Any:
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return wording.visible(value) if is_plain else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskmr.monitor"),
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=wording.number,
        size=wording.size,
        duration=wording.duration,
        percent=wording.percent,
        clipped=wording.clipped,
        described=slowness.described,
        short_place=slowness.short_place,
        largest_first=largest_first,
        tracks=_tracks,
        iso=lambda seconds: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)),
        length_of=lambda part, whole: f"{100 * part / (whole or 1):.2f}%",
        moment=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds)),
    )
    return environment


def render(template: str, **values: Any) -> str:
    """Fill ``templates/<template>.html``."""
    return _environment().get_template(f"{template}.html").render(values)
