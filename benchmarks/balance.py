"""How evenly slow callbacks are shared out: ``python -m benchmarks.balance``.

Each case runs as a plain loop and as a job, and their answers are compared. A job's time includes
starting its workers, unless it runs on a cluster. The exit status is 1 if an answer is wrong.
"""

import argparse
import gzip
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.reading import CORES, lines
from daskmr import Job, agg

CALL_SECONDS = 0.005
TARGET = 0.85
Wait = Callable[[float], None]


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def mapper(wait: Wait, key: Any, line: str) -> Iterator[tuple[int, str]]:
    kind, number, _ = line.split()
    if kind == "slow":
        wait(CALL_SECONDS)
    yield int(number), kind


def by_line(key: Any, line: str) -> Iterator[tuple[str, int]]:
    yield line, 1


def on_key(wait: Wait, line: str, count: int) -> Iterator[tuple[int, str]]:
    return mapper(wait, None, line)


def text(slow: int, quick: int = 0) -> str:
    kinds = ["fast"] * quick + ["slow"] * slow
    return "".join(f"{kind} {number:07} {'x' * 100}\n" for number, kind in enumerate(kinds))


def write(case: str, folder: Path, slow: int) -> str:
    """Write the input of ``case``, which has so many ``slow`` records."""
    if case == "gzip":
        (path := folder / "lines.gz").write_bytes(gzip.compress(text(slow).encode()))
    elif case == "files":
        (path := folder / "files").mkdir()
        for number, count in enumerate([slow * 8 // 10, slow // 10, slow // 10]):
            (path / f"{number}.gz").write_bytes(gzip.compress(text(count).encode()))
    else:
        (path := folder / "lines.txt").write_text(text(slow, 9 * slow))
    return str(path)


def measure(case: str, path: str, wait: Wait, options: dict[str, Any]) -> tuple[float, float, int]:
    """Return the seconds of the loop and of the job, and the job's tasks."""
    started = time.perf_counter()
    expected = [pair for line in lines(path) for pair in mapper(wait, None, line)]
    looped = time.perf_counter()
    job, source = Job().map(partial(mapper, wait)), list(lines(path)) if case == "list" else path
    if case == "sorted":
        job = Job().map(by_line).fold(agg.sum).sort().map(partial(on_key, wait))
    result = job.run(source, **options)
    pairs, ended = list(result), time.perf_counter()
    if pairs != expected:
        sys.exit(f"{case}: the job's answer is not the loop's")
    return looped - started, ended - looped, len(result.figures.tasks())


CASES = {
    "gzip": "one gzip file",
    "tail": "a file whose last tenth is slow",
    "files": "three gzip files, of which one is most",
    "list": "a list whose last tenth is slow",
    "sorted": "a slow last tenth after a sort",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["gzip", "tail"], help=", ".join(CASES))
    parser.add_argument("--workers", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=8, help="of slow calls for each worker")
    parser.add_argument("--sleep", action="store_true", help="wait, in place of computing")
    parser.add_argument("--cluster", action="store_true")
    given = parser.parse_args()
    slow = int(given.seconds * given.workers / CALL_SECONDS)
    with ExitStack() as stack:
        options: dict[str, Any] = {"workers": given.workers}
        if given.cluster:
            from distributed import Client

            sizes = {"n_workers": given.workers, "threads_per_worker": 1}
            client = Client(host="127.0.0.1", dashboard_address=None, **sizes)
            options = {"client": stack.enter_context(client)}
        for case in given.cases:
            path = write(case, Path(stack.enter_context(TemporaryDirectory())), slow)
            loop, job, tasks = measure(case, path, time.sleep if given.sleep else spin, options)
            print(
                f"{CASES[case]}: loop {loop:.1f} s, daskmr {job:.1f} s in {tasks} tasks, "
                f"{loop / job / given.workers:.0%} of {given.workers} times the loop "
                f"(target {TARGET:.0%})"
            )


if __name__ == "__main__":
    main()
