"""The routes on which flights most often arrive late."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, count, read_csv

LATE_MINUTES = 15
MIN_FLIGHTS = 20
ORDERED = True


def source(path: str) -> Any:
    return read_csv(path)


def arrival_delay(_: str, flight: dict[str, str]) -> Pairs:
    if flight["cancelled"] == "1" or not flight["arr_delay"]:
        count("cancelled")
        return
    route = f"{flight['origin']}-{flight['dest']}"
    yield route, int(flight["arr_delay"])


def summarise(route: str, delays: Any) -> Pairs:
    delays = list(delays)
    if len(delays) < MIN_FLIGHTS:
        return
    late = [d for d in delays if d > LATE_MINUTES]
    yield (
        route,
        {
            "flights": len(delays),
            "late_share": len(late) / len(delays),
            "mean_delay": sum(delays) / len(delays),
            "worst": max(delays),
        },
    )


job = (
    Job("late routes")
    .map(arrival_delay)
    .reduce(summarise)
    .top(100, by=lambda route, stats: (stats["late_share"], route))
)
