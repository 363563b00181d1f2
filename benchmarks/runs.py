"""Run the contenders of a case, and check each one's answer."""

import os
import sys
from ast import literal_eval
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import everyday, jobs
from benchmarks.answers import ROUNDING, Digest, agree, digest
from benchmarks.contenders import CONTENDERS
from benchmarks.everyday.contenders import can_run
from benchmarks.suites import Case
from benchmarks.timing import cache_input, time_command

ROOT = Path(__file__).resolve().parent.parent
#: A run that takes longer is not repeated.
LONG_SECONDS = 10


@dataclass
class Row:
    """One contender on one case. Only a row without a `problem` has figures worth comparing."""

    case: str
    contender: str
    seconds: float = 0
    warm: float | None = None
    megabytes: float = 0
    tasks: int | None = None
    #: On a cluster, the peak megabytes of the largest worker, and of the scheduler with the driver.
    peaks: tuple[int, int] | None = None
    checked: bool = False  # its answer matched that of an earlier contender
    problem: str | None = None
    log: str = ""

    @property
    def failed(self) -> bool:
        return self.problem is not None and not self.problem.startswith("skipped")


def able(case: Case, names: list[str]) -> list[str]:
    """Those of the contenders that the case's job is written for."""
    job = jobs.load(case.job)
    if case.job.startswith(everyday.PREFIX):
        return [name for name in names if can_run(name, job)]
    return [name for name in names if any(hasattr(job, n) for n in CONTENDERS[name].needs)]


def run_once(case: Case, name: str, path: Path, limit: float) -> tuple[Row, Digest | None]:
    with TemporaryDirectory(prefix="daskmr-benchmark-", ignore_cleanup_errors=True) as scratch:
        output, log, temporary = (Path(scratch, n) for n in (case.output, "log", "tmp"))
        temporary.mkdir()
        imports = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": imports, "TMPDIR": str(temporary)}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # installed code comes with its bytecode
        arguments = [name, case.job, str(path), str(output)]
        command = [sys.executable, "-m", "benchmarks.contenders", *arguments]
        seconds, peak, failure = time_command(command, env, log, limit)
        row = Row(case.name, name, seconds, megabytes=peak / 1e6)
        row.log = log.read_text("utf-8", "replace")[-4000:]
        if failure:
            row.problem = f"failed: {failure}"
            return row, None
        for line in row.log.splitlines():
            if line.startswith("figures "):
                figures = literal_eval(line.removeprefix("figures "))
                row.warm, row.tasks = figures.get("warm"), figures.get("tasks")
                if "worker MB" in figures:
                    row.peaks = figures["worker MB"], figures["driver MB"]
        try:
            return row, digest(jobs.load(case.job), output)
        except (OSError, ValueError, LookupError, TypeError) as error:
            row.problem = f"failed: unreadable answer ({type(error).__name__})"
            return row, None


def run_case(case: Case, names: list[str], path: Path, repeat: int, limit: float) -> Iterator[Row]:
    """For each contender, its first run with a problem, or else its run of median time."""
    if case.input:
        cache_input(path)
    expected: Digest | None = None
    tolerance = getattr(jobs.load(case.job), "TOLERANCE", ROUNDING)
    for name in names:
        library = CONTENDERS[name].library
        if library not in sys.modules and find_spec(library) is None:
            yield Row(case.name, name, problem=f"skipped: {library} is not installed")
            continue
        has_reference = expected is not None
        rows = []
        for _ in range(repeat):
            row, answer = run_once(case, name, path, limit)
            if answer is not None:
                expected = answer if expected is None else expected
                row.checked = has_reference
                if not agree(answer, expected, tolerance):
                    row.checked, row.problem = False, "WRONG ANSWER"
            if row.problem:
                rows = [row]
                break
            rows.append(row)
            if rows[0].seconds > LONG_SECONDS:
                break
        yield sorted(rows, key=lambda row: row.seconds)[(len(rows) - 1) // 2]
