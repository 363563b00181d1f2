"""What a stage is called in messages, and what its tasks are called in Dask's dashboard."""

from __future__ import annotations

import re

from daskmr.core.metrics import StageMetrics

_TITLE = re.compile(r"(.*) stage (\d+) \((.*)\)([ a-z]*)", re.DOTALL)


def title_of(job: str, stage: StageMetrics) -> str:
    """Name a stage. A layer that serves the stage adds a word of its own to this."""
    return f"{job} stage {stage.number} ({', '.join(stage.steps)})"


def task_name(title: str) -> str:
    """Name a layer's tasks. The dashboard cuts at a hyphen, and its bars show twelve characters.

    >>> task_name("word count stage 2 (reduce total)")
    '2_reduce_total_in_word_count'
    >>> task_name("word count stage 2 (reduce total) route")
    '2_route_in_word_count'
    """
    if match := _TITLE.fullmatch(title):
        job, number, steps, chore = match.groups()
        title = f"{number} {chore or steps} in {job}"
    return re.sub(r"\W+", "_", title).strip("_")
