"""Cluster weather stations by their four seasons: each joins the first leader that is near."""

import math
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

RADIUS = 5.0
SEASONS = ["winter", "spring", "summer", "autumn"]


def reading(_: str, line: str) -> Pairs:
    try:
        station, time, temperature, _humidity, _wind, quality = line.split(",")
        degrees = float(temperature)
    except ValueError:  # the header, a gap, or a line cut short
        return
    if quality == "ok" and degrees > -100:
        month = int(time.split("-")[1])
        yield (station, SEASONS[month % 12 // 3]), degrees


def profile(station: str, means: Any) -> Pairs:
    by_season = dict(means)
    if len(by_season) == len(SEASONS):
        yield "all", (station, [by_season[season] for season in SEASONS])


def cluster(_: str, stations: Any) -> Pairs:
    leaders: dict[str, list[float]] = {}
    for station, seasons in sorted(stations):
        for leader, centre in leaders.items():
            if math.dist(seasons, centre) < RADIUS:
                yield station, leader
                break
        else:
            leaders[station] = seasons
            yield station, station


job = (
    Job("climate zones")
    .map(reading)
    .fold(agg.mean)
    .map(lambda key, mean: [(key[0], (key[1], mean))])
    .reduce(profile)
    .reduce(cluster)
)
