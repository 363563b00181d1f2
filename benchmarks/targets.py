"""The project's performance targets, worked out from the rows of a run."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.reading import CORES
from benchmarks.runs import Row
from benchmarks.suites import BEYOND_MEMORY, COMPILABLE, CORE, FORMATS, SHUFFLED, SIMPLE, WRITERS

Rows = dict[tuple[str, str], Row]

#: For each everyday suite, daskmr's least speed-up over a peer: in geometric mean, and on any job.
EVERYDAY = {"loop": (3.5, 1.5), "pool": (None, None), "spark": (4.5, 2)}


class Target(NamedTuple):
    claim: str
    figure: Callable[[Rows], float]  # raises KeyError if a row that it needs is absent
    least: float | None = None
    most: float | None = None

    def met_by(self, figure: float) -> bool:
        return (self.least or 0) <= figure <= (self.most or figure)


def seconds(rows: Rows, case: str, contender: str) -> float:
    """The whole process, except that PySpark and clusters are forgiven their start-up."""
    row = rows[case, contender]
    is_forgiven = contender.startswith(("spark", "daskmr-cluster"))
    return row.warm if is_forgiven and row.warm else row.seconds


def over(case: str, top: str, bottom: str, rows: Rows) -> float:
    return seconds(rows, case, top) / seconds(rows, case, bottom)


def ratio(case: str, top: str, bottom: str = "daskmr", **bound: float) -> Target:
    return Target(f"{case}: {top} / {bottom}", partial(over, case, top, bottom), **bound)


def growth(case: str, base: str, most: float, contender: str = "daskmr") -> Target:
    def figure(rows: Rows) -> float:
        return seconds(rows, case, contender) / seconds(rows, base, contender)

    return Target(f"{contender}: {case} / {base}", figure, most=most)


def lead(case: str) -> Target:
    def figure(rows: Rows) -> float:
        present = [peer for peer in ("bag", "spark", "mrjob") if (case, peer) in rows]
        return min(over(case, peer, "daskmr", rows) for peer in present or ["bag"])

    return Target(f"{case}: fastest framework that ran / daskmr", figure, least=2)


def peak(case: str, contender: str, most: float) -> Target:
    return Target(f"{case}: MB of {contender}", lambda r: r[case, contender].megabytes, most=most)


def targets() -> Iterator[Target]:
    for case, least in {"words": 1.4, "ratings": 1.4, "gap": 2, "sort": 1.6}.items():
        yield ratio(case, "loop", "daskmr-uncompiled", least=least)
    yield ratio("gap", "loop", least=2)
    yield ratio("sort", "loop", least=1.6)
    yield from (ratio(case, "loop", least=3) for case in COMPILABLE)
    yield from (ratio(f"{case}-x5", "daskmr", "duckdb", most=1) for case in COMPILABLE)
    yield from map(lead, [*CORE, *SIMPLE, "cyrillic", "turkish", "hours"])
    yield from (ratio(case, "spark", least=4) for case in ("gap", "sort"))
    yield ratio("hours", "loop", least=0.9 * CORES)
    yield ratio("revenue", "dataframe", least=1)
    for case in "cyrillic", "turkish":
        yield ratio(case, "daskmr", "daskmr-uncompiled", most=1.05)

    yield from (ratio(case, "mrjob", "daskmr-mrjob", least=3) for case in CORE)
    yield Target(
        "geometric mean of mrjob / daskmr-mrjob",
        lambda rows: geometric_mean(over(case, "mrjob", "daskmr-mrjob", rows) for case in CORE),
        least=5,
    )
    for front_end in ("daskmr-task", "daskmr-process"):
        yield from (ratio(case, front_end, "daskmr-gathered", most=1.5) for case in CORE)

    for peer, least in (("loop", 1.5), ("bag", 2)):
        yield from (ratio(f"read-{name}", peer, least=least) for name in FORMATS if name != "gzip")
    yield from (ratio(f"write-{name}", "loop", least=1.5) for name in WRITERS)
    yield growth("many-files", "words", most=2)

    yield from (ratio(case, "spark", least=3) for case in ("pagerank", "join"))
    yield from (ratio(case, "loop", least=1.5) for case in ("pagerank", "join"))
    yield ratio("gap_tuple", "spark", least=10)
    yield from (growth(f"{case}-x10", case, most=12) for case in CORE)
    for job in BEYOND_MEMORY:
        yield ratio(f"{job}-x10", "daskmr-200MB", "daskmr-8GB", most=2)
        yield peak(f"{job}-x10", "daskmr-200MB", most=800)

    for job in SHUFFLED:
        yield ratio(f"{job}-x10", "daskmr-cluster-500MB", "daskmr-125MB", most=1.3)
        yield ratio(f"{job}-x10", "daskmr-cluster-private", "daskmr-125MB", most=1.6)
        yield growth(f"{job}-x50", f"{job}-x10", 5 * 1.25, "daskmr-cluster-500MB")
    yield ratio("sort-x10", "spark-cluster", "daskmr-cluster-500MB", least=3)

    yield ratio("tiny", "bag", least=1)
    yield Target(
        "tiny: seconds when repeated", lambda r: r["tiny", "daskmr-repeated"].warm or 0, most=0.05
    )
