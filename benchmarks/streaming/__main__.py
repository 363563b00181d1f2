"""Time each job as a whole process, and check that every contender gives the same lines."""

import argparse
import os
import shlex
import subprocess
import sys
from compileall import compile_dir
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from benchmarks.inputs import prepare
from benchmarks.timing import time_command

HERE = Path(__file__).parent
TARGET = 2


class Case(NamedTuple):
    """An input with its size, and a command for each role. A script is one of ``programs/``."""

    input: str
    size: float
    mapper: str
    reducer: str | None = None
    combiner: str | None = None


CASES = {
    "words": Case("text.txt", 0.2, "words.py", "total.py"),
    "words-combined": Case("text.txt", 0.2, "words.py", "total.py", "total.py"),
    "mean": Case("ratings.tsv", 0.4, "cut -f 2,3", "mean.py"),
    "index": Case("links.tsv", 2, "sources.py", "listed.py"),
    "visitors": Case("access.log", 0.3, "visits.py", "distinct.py"),
    "join": Case("halves", 0.5, "tagged.py", "matched.py"),
    "sort": Case("records.txt", 0.5, "cat", "cat"),
    "filter": Case("access.log", 0.7, "grep -F /page/1"),
}


def commands(case: Case) -> dict[str, str]:
    """Return the whole command of each role that the case has."""
    roles = {"mapper": case.mapper, "combiner": case.combiner, "reducer": case.reducer}
    return {
        role: shlex.join([sys.executable, str(HERE / "programs" / text)]) if ".py" in text else text
        for role, text in roles.items()
        if text
    }


def contenders(case: Case) -> dict[str, list[str]]:
    """Return the command line of each, but for the input and the output."""
    given = commands(case).items()
    ours = [sys.executable, "-m", "daskmr", "stream", *(f"--{role}={text}" for role, text in given)]
    theirs = [sys.executable, str(HERE / "peer.py"), "-r", "local", "--no-conf"]
    found = {"mrjob": theirs + [f"--{role}-is={text}" for role, text in given], "daskmr": ours}
    # mrjob has reducers on every core, where daskmr has Hadoop's one unless it is asked.
    parallel = {"daskmr-reducers": [*ours, f"--reducers={os.cpu_count()}"]}
    return found | parallel if case.reducer else found


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def floor(case: Case, path: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Return the least time that one reducer allows, and the CPU time of the programs themselves.

    Mappers and combiners share the cores, and the reducer follows. All else is taken to be free.
    """
    seconds = dict.fromkeys(("mapper", "combiner", "reducer"), 0.0)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    inputs = {str(file): file.read_bytes() for file in files}
    for role, command in commands(case).items():
        outputs = []
        for name, data in inputs.items():
            if role != "mapper":
                lines = data.splitlines(keepends=True)
                data = b"".join(sorted(lines, key=lambda line: line.partition(b"\t")[0]))
            with TemporaryFile() as given, TemporaryFile() as written:
                given.write(data)
                given.seek(0)
                streams: Any = {"stdin": given, "stdout": written, "stderr": subprocess.DEVNULL}
                variables, before = environment | {"mapreduce_map_input_file": name}, cpu_seconds()
                subprocess.run(shlex.split(command), env=variables, check=True, **streams)
                seconds[role] += cpu_seconds() - before
                written.seek(0)
                outputs.append(written.read())
        inputs = {"": b"".join(outputs)}
    total, alone = sum(seconds.values()), seconds["reducer"]
    return (total - alone) / (os.cpu_count() or 1) + alone, total


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies each input")
    parser.add_argument("--data", type=Path, default=HERE.parent / "data", help="keeps the inputs")
    parser.add_argument("--floor", action="store_true", help="time the programs by themselves too")
    options = parser.parse_args()
    # daskmr keeps this from its programs, and it would slow only those of mrjob.
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONUNBUFFERED"}
    # Installed code, such as mrjob's, comes with its bytecode.
    compile_dir(HERE.parents[1] / "daskmr", quiet=1)
    speedups: dict[str, list[float]] = {}
    print(f"{'Case':16}{'Contender':17}{'Seconds':>8}{'CPU':>8}{'Speed-up':>10}")
    for name in options.cases or CASES:
        case = CASES[name]
        path = prepare(options.data, case.input, case.size * options.scale).resolve()
        first: tuple[float, list[bytes]] | None = None
        for contender, command in contenders(case).items():
            with TemporaryDirectory() as folder:
                log, before = Path(folder, "log"), cpu_seconds()
                timing = time_command([*command, "-o", "out", str(path)], environment, log, 600)
                if timing.failure:
                    sys.exit(f"{name}, {contender}: {timing.failure}\n{log.read_text()}")
                parts = Path(folder, "out").glob("part-*")
                lines = sorted(line for part in parts for line in part.read_bytes().splitlines())
            first = first or (timing.seconds, lines)
            if lines != first[1] or not lines:
                sys.exit(f"{name}: {contender} does not give the lines that mrjob gives")
            speedups.setdefault(contender, []).append(speedup := first[0] / timing.seconds)
            figures = f"{timing.seconds:8.2f}{cpu_seconds() - before:8.2f}{speedup:10.2f}"
            print(f"{name:16}{contender:17}{figures}", flush=True)
        if options.floor and first:
            least, cpu = floor(case, path, environment)
            print(f"{name:16}{'floor':17}{least:8.2f}{cpu:8.2f}{first[0] / max(least, 0.01):10.2f}")
    for contender, each in list(speedups.items())[1:]:
        mean = geometric_mean(each)
        print(f"{contender}: geometric mean {mean:.2f}, worst {min(each):.2f}, target {TARGET}")


if __name__ == "__main__":
    main()
