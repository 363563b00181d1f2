"""Run one everyday job through daskmr from this process, as a profiler or a debugger needs."""

from argparse import ArgumentParser
from ast import literal_eval
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from benchmarks import jobs
from benchmarks.everyday import PREFIX, SETS
from benchmarks.everyday.contenders import through_daskmr
from benchmarks.everyday.inputs import INPUTS
from benchmarks.inputs import prepare


def option(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def main(argv: list[str] | None = None) -> None:
    cases = {name: case for cases in SETS.values() for name, case in cases.items()}
    parser = ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    add = parser.add_argument
    add("job", choices=cases, metavar="JOB", help=", ".join(cases))
    add("options", nargs="*", type=option, metavar="NAME=VALUE", help="such as workers=1")
    add("--scale", type=float, default=1, metavar="F", help="multiply the size of the input")
    add("--data", type=Path, default=Path(__file__).parent.parent / "data", metavar="DIR")
    add("--output", metavar="DIR", help="keep the answer there")
    add("--profile", metavar="FILE", help="save cProfile's figures for the run alone")
    arguments = parser.parse_intermixed_args(argv)

    name, size = cases[arguments.job]
    path = prepare(arguments.data.resolve(), name, size * arguments.scale, INPUTS)
    job = jobs.load(PREFIX + arguments.job)
    with TemporaryDirectory(prefix="daskmr-benchmark-") as scratch:
        places = str(path), arguments.output or f"{scratch}/answer"
        start, used = perf_counter(), process_time()
        if arguments.profile:
            from cProfile import Profile

            with Profile() as profile:
                through_daskmr(job, *places, **dict(arguments.options))
            profile.dump_stats(arguments.profile)
        else:
            through_daskmr(job, *places, **dict(arguments.options))
        seconds, used = perf_counter() - start, process_time() - used
    print(f"{arguments.job} on {path}: {seconds:.2f} s, with {used:.2f} s of CPU in this process")


if __name__ == "__main__":
    main()
