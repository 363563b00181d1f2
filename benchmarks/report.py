"""The Markdown tables."""

import platform
from collections.abc import Iterator
from statistics import geometric_mean

import psutil

from benchmarks.everyday import SETS
from benchmarks.reading import CORES
from benchmarks.runs import Row
from benchmarks.targets import EVERYDAY, over, targets


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {CORES} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def _line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def heading() -> str:
    names = ("Case", "Contender", "Seconds", "After start-up", "Speed-up", "Peak MB", "Note")
    return _line(*names) + "\n|---|---|--:|--:|--:|--:|---|"


def row_line(row: Row, first: Row) -> str:
    """The speed-up is over `first`, the case's first contender to finish."""
    if row.problem:
        return _line(row.case, row.contender, "", "", "", "", row.problem)
    note = "same answer" if row.checked else "baseline"
    if row.tasks is not None:
        note += f", {row.tasks:,} tasks"
    if row.peaks:
        note += ", a worker {} MB, scheduler and driver {} MB".format(*row.peaks)
    warm = "" if row.warm is None else f"{row.warm:.3g}"
    figures = f"{row.seconds:.2f}", warm, f"{first.seconds / row.seconds:.2f}x"
    return _line(row.case, row.contender, *figures, f"{row.megabytes:.0f}", note)


def target_lines(rows: list[Row]) -> Iterator[str]:
    """A line for each target whose contenders all ran and gave the right answer."""
    sound = {(row.case, row.contender): row for row in rows if not row.problem}
    for target in targets():
        try:
            figure = target.figure(sound)
        except KeyError:
            continue
        bound = f"at least {target.least:g}" if target.least else f"at most {target.most:g}"
        verdict = "met" if target.met_by(figure) else "MISSED"
        yield _line(
            target.claim, f"{figure:.3g}" if figure < 100 else round(figure), bound, verdict
        )


def everyday_heading() -> str:
    names = ("Suite", "daskmr over", "Jobs", "Geometric mean", "Bound", "Worst", "Bound")
    return _line(*names) + "\n|---|---|--:|--:|---|---|---|"


def _against(figure: float, least: float | None, whole: bool) -> str:
    if least is None:
        return ""
    verdict = "met" if figure >= least else "MISSED"
    return f"at least {least:g}: {verdict if whole else 'not all jobs'}"


def everyday_lines(rows: list[Row]) -> Iterator[str]:
    """daskmr's speed-up over each peer, on the jobs where both gave the right answer."""
    sound = {(row.case, row.contender): row for row in rows if not row.problem}
    for suite, cases in SETS.items():
        for peer, (least_mean, least) in EVERYDAY.items():
            ran = [case for case in cases if (case, peer) in sound and (case, "daskmr") in sound]
            if not ran:
                continue
            gains = {case: over(case, peer, "daskmr", sound) for case in ran}
            mean, worst = geometric_mean(gains.values()), min(ran, key=gains.__getitem__)
            whole = len(ran) == len(cases)
            yield _line(
                *(suite, peer, f"{len(ran)} of {len(cases)}"),
                *(f"{mean:.2f}x", _against(mean, least_mean, whole)),
                *(f"{gains[worst]:.2f}x ({worst})", _against(gains[worst], least, whole)),
            )
