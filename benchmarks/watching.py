"""What watching a job costs: ``python -m benchmarks.watching WHERE``.

``default`` has the profile that every report has, ``bars`` adds the progress bars, and
``dashboard`` has those on a local cluster with the page open.

Each job runs in turn with no observer at all, and as users run it. The cost is the median of the
ratios of neighbouring runs, in wall time and in the CPU time of all processes.
"""

from __future__ import annotations

import argparse
import io
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import psutil

from benchmarks import inputs
from benchmarks.jobs import words
from daskmr import Job
from daskmr.engine.cluster.dashboard import local_client

TARGET = 0.03


#: Each job, its options, and its share of ``--rows``. All count the words of a text.
JOBS: dict[str, tuple[Job, dict[str, Any], float]] = {
    "compiled": (words.job(), {}, 1),
    "in Python": (Job().map(words.mapper).reduce(words.reducer), {"compile": False}, 0.15),
}


def cpu_seconds() -> float:
    family = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:2]) for process in family)


@contextmanager
def page_open(dashboard: str) -> Iterator[None]:
    """Ask the scheduler what an open page does, as often."""
    over, opener = threading.Event(), build_opener(ProxyHandler({}))

    def poll() -> None:
        after = time.time()
        while not over.wait(0.5):
            with opener.open(urljoin(dashboard, f"daskmr-cards.json?after={after}")) as reply:
                after = json.load(reply)["after"]

    (thread := threading.Thread(target=poll)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def unwatched() -> AbstractContextManager[Any]:
    return patch("daskmr.job.observers_for", lambda *arguments: [])


def costs(job: Job, path: Path, watched: Any, pairs: int, **options: Any) -> list[float]:
    """Return the seconds of an unwatched run, and the shares of wall and CPU time added."""
    expected = dict(words.loop(str(path)))

    def timed(surroundings: Any) -> tuple[float, float]:
        with surroundings(), redirect_stderr(io.StringIO()):
            cpu, started = cpu_seconds(), time.perf_counter()
            result = job.run(path, **options)
            spent = time.perf_counter() - started, cpu_seconds() - cpu
        if result.to_dict() != expected:
            sys.exit("WRONG ANSWER")
        return spent

    timed(watched)
    runs = []
    for pair in range(pairs):
        order = (unwatched, watched) if pair % 2 else (watched, unwatched)
        spent = {each: timed(each) for each in order}
        runs.append(
            (spent[unwatched][0], *(b / a - 1 for a, b in zip(spent[unwatched], spent[watched])))
        )
    return [statistics.median(column) for column in zip(*runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("where", choices=["default", "bars", "dashboard"])
    parser.add_argument("--rows", type=int, default=1_500_000, help="lines of text")
    parser.add_argument("--pairs", type=int, default=6, help="how many pairs of runs")
    given = parser.parse_args()
    options: dict[str, Any] = {"progress": given.where != "default"}
    watched: Any = nullcontext
    if given.where == "dashboard":
        options["client"] = client = local_client(None)
        watched = partial(page_open, client.dashboard_link)
    print("| Job | Watched by | Unwatched, s | Wall time added | CPU time added | Target |")
    print("|---|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (job, own, share) in JOBS.items():
            inputs.save(inputs.text, path := Path(folder, "text"), int(given.rows * share))
            seconds, wall, cpu = costs(job, path, watched, given.pairs, **options, **own)
            verdict = f"at most {TARGET:.0%}: {'met' if wall <= TARGET else 'MISSED'}"
            figures = f"{seconds:.2f} | {wall:+.1%} | {cpu:+.1%}"
            print(f"| {name} | {given.where} | {figures} | {verdict} |")


if __name__ == "__main__":
    main()
