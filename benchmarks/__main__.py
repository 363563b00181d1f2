"""Time daskmr and its peers as whole processes, and check that their answers agree."""

import json
import sys
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import CONTENDERS
from benchmarks.everyday.inputs import INPUTS as EVERYDAY_INPUTS
from benchmarks.inputs import INPUTS, prepare
from benchmarks.runs import Row, able, run_case
from benchmarks.suites import SUITES, select


def arguments() -> ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["core"], help="suites, cases or 'all' (default: core)")
    add("--scale", type=float, default=1, metavar="F", help="multiply the size of every input")
    add(
        "--only",
        type=names,
        default=[],
        metavar="A,B",
        help="run only these of a case's contenders",
    )
    add("--add", type=names, default=[], metavar="A,B", help="run these too, wherever they can")
    add("--skip", type=names, default=[], metavar="A,B", help="leave these contenders out")
    add("--repeat", type=int, default=1, metavar="N", help="the median of N runs, if under 10 s")
    add("--limit", type=float, default=600, metavar="SECONDS", help="the most that a run may take")
    add("--data", type=Path, default=Path(__file__).parent / "data", metavar="DIR")
    add("--json", type=Path, metavar="FILE", help="save the rows too, with each run's last output")
    add("--prepare", action="store_true", help="only generate the inputs")
    add("--list", action="store_true", help="show the suites, cases and contenders")
    return parser


def main(argv: list[str] | None = None) -> int:
    """The exit status is 1 if a contender failed or gave a wrong answer."""
    parser = arguments()
    options = parser.parse_args(argv)
    if options.list:
        for suite in SUITES:
            print(f"{suite}:", *(case.name for case in select([suite])))
        print("contenders:", *CONTENDERS)
        return 0
    if unknown := {*options.only, *options.add, *options.skip} - {*CONTENDERS}:
        parser.error(f"no contender is named {min(unknown)!r}; --list shows them")
    if min(options.scale, options.repeat, options.limit) <= 0:
        parser.error("--scale, --repeat and --limit must be positive")
    try:
        cases = select(list(SUITES) if "all" in options.names else options.names)
    except LookupError as error:
        parser.error(str(error))

    data = options.data.resolve()
    inputs = {**INPUTS, **EVERYDAY_INPUTS}
    runs = []
    for case in cases:
        wanted = [name for name in case.contenders.split() if name in (options.only or CONTENDERS)]
        wanted += [name for name in options.add if name not in wanted]
        if names := able(case, [name for name in wanted if name not in options.skip]):
            size = case.size * options.scale
            path = prepare(data, case.input, size, inputs) if case.input else data
            runs.append((case, names, path))
    if not runs:
        parser.error("none of those contenders takes part in those cases; --add brings one in")
    if options.prepare:
        return 0

    about = {"machine": report.machine(), "scale": options.scale, "repeat": options.repeat}
    print("{machine}; scale {scale:g}; median of {repeat}\n".format(**about))
    print(report.heading(), flush=True)
    rows: list[Row] = []
    for case, names, path in runs:
        for row in run_case(case, names, path, options.repeat, options.limit):
            rows.append(row)
            first = next((r for r in rows if r.case == case.name and not r.problem), row)
            print(report.row_line(row, first), flush=True)
            if row.failed:
                print(*row.log.splitlines()[-3:], sep="\n", file=sys.stderr)
            if options.json:
                options.json.write_text(
                    json.dumps({**about, "rows": [*map(asdict, rows)]}, indent=1)
                )
    if lines := list(report.target_lines(rows)):
        print("\n| Target | Measured | Bound | |\n|---|--:|---|---|", *lines, sep="\n")
    if lines := list(report.everyday_lines(rows)):
        print("", report.everyday_heading(), *lines, sep="\n")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
