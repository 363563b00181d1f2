"""What a checkpoint costs on the core jobs: ``python -m benchmarks.checkpoint``.

Each job runs as a whole process, by turns without a checkpoint and with a new one, and then once
more from the finished checkpoint. The exit status is 1 if the answers differ.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import jobs
from benchmarks.answers import agree, digest
from benchmarks.inputs import prepare
from benchmarks.suites import CORE

TARGET = 0.10
_RUN = """
import sys
from benchmarks import jobs
name, path, output, checkpoint = sys.argv[1:]
jobs.load(name).job().run(path, output=output + "/", checkpoint=checkpoint or None)
"""


def timed(name: str, path: Path, output: Path, checkpoint: Path | None) -> tuple[float, float]:
    """The seconds that a run takes, by the clock and on all cores."""
    shutil.rmtree(output, ignore_errors=True)
    command = [sys.executable, "-c", _RUN, name, str(path), str(output), str(checkpoint or "")]
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def measure(name: str, path: Path, folder: Path, rounds: int) -> bool:
    """Print one job's line, and tell whether its answers agree."""
    work, outputs = folder / "work", [folder / each for each in ("plain", "saved", "resumed")]
    plain, saved = [], []
    for _ in range(rounds):
        shutil.rmtree(work, ignore_errors=True)
        plain.append(timed(name, path, outputs[0], None))
        saved.append(timed(name, path, outputs[1], work))
    resumed, _ = timed(name, path, outputs[2], work)
    (clock, cpu), (saved_clock, saved_cpu) = (map(median, zip(*runs)) for runs in (plain, saved))
    first, *others = (digest(jobs.load(name), output) for output in outputs)
    is_right = all(agree(first, other) for other in others)
    verdict = (
        "WRONG" if not is_right else "met" if saved_clock <= clock * (1 + TARGET) else "missed"
    )
    print(
        f"{name:8} {clock:5.2f} s, with a checkpoint {saved_clock:5.2f} s: "
        f"{saved_clock / clock - 1:+.1%}, of CPU {saved_cpu / cpu - 1:+.1%}; "
        f"run again {resumed:5.2f} s; {verdict}"
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(CORE), help=", ".join(CORE))
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", metavar="DIR")
    parser.add_argument("--size", type=float, default=1, help="that of the inputs; 1 is full size")
    parser.add_argument("--rounds", type=int, default=3)
    options, verdicts = parser.parse_args(), []
    for name in options.jobs:
        path = prepare(options.data.resolve(), CORE[name], options.size)
        with TemporaryDirectory() as folder:
            verdicts.append(measure(name, path, Path(folder), options.rounds))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
