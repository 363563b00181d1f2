"""Filling the HTML templates. Every value goes in as visible text, never as markup."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.monitor import wording
from daskmr.monitor.digest import JobDigest, TaskDigest

_SHOWN_PAIRS = 10


class _Bar(NamedTuple):
    stage: int
    task: TaskDigest


def _lanes(job: JobDigest) -> list[tuple[str, list[_Bar]]]:
    """Give each worker as many rows of the timeline as it had tasks running at once."""
    workers: dict[str, list[list[_Bar]]] = defaultdict(list)
    bars = [_Bar(stage["number"], task) for stage in job["stages"] for task in stage["tasks"]]
    for bar in sorted(bars, key=lambda bar: bar.task["start"]):
        lanes = workers[bar.task["worker"]]
        for lane in lanes:
            if lane[-1].task["start"] + lane[-1].task["seconds"] <= bar.task["start"] + 0.001:
                lane.append(bar)
                break
        else:
            lanes.append([bar])
    return [(worker, lane) for worker in sorted(workers) for lane in workers[worker]]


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
        lanes=_lanes,
        length_of=lambda part, whole: f"{100 * part / (whole or 1):.2f}%",
        moment=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds)),
    )
    return environment


def render(template: str, **values: Any) -> str:
    """Fill ``templates/<template>.html``."""
    return _environment().get_template(f"{template}.html").render(values)


def first_pairs(pairs: Iterable[Pair]) -> list[tuple[str, str]]:
    """Return the few pairs that a notebook shows, as short text."""
    return [(shorten(key), shorten(value)) for key, value in islice(pairs, _SHOWN_PAIRS)]
