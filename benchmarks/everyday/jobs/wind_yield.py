"""Rank weather stations as sites for a wind turbine, with a Weibull fit of each one's wind."""

import math
from bisect import bisect_right
from typing import Any

from benchmarks.everyday.api import Job, Pairs, count

ORDERED = True

MAST_HEIGHT, HUB_HEIGHT = 10, 80
SHEAR = 1 / 7
#: The maker's power curve, in m/s and kW.
SPEEDS = [3, 5, 7, 9, 11, 13, 25]
POWERS = [0, 180, 560, 1200, 1830, 2000, 2000]


def power(speed: float) -> float:
    if not SPEEDS[0] <= speed < SPEEDS[-1]:
        return 0.0
    i = bisect_right(SPEEDS, speed)
    share = (speed - SPEEDS[i - 1]) / (SPEEDS[i] - SPEEDS[i - 1])
    return POWERS[i - 1] + share * (POWERS[i] - POWERS[i - 1])


def readings(path: str, line: str) -> Pairs:
    try:
        station, _, temperature, _, wind, quality = line.split(",")
        speed = float(wind) * (HUB_HEIGHT / MAST_HEIGHT) ** SHEAR
    except ValueError:
        count("unreadable")
        return
    if quality != "ok":
        return
    celsius = 15.0 if temperature in ("", "-9999") else float(temperature)
    relative_density = 288.15 / (celsius + 273.15)
    yield station, (speed, power(speed * relative_density ** (1 / 3)))


def assess(station: str, samples: Any) -> Pairs:
    speeds = [speed for speed, _ in samples]
    if len(speeds) < 50:
        return
    mean = math.fsum(speeds) / len(speeds)
    deviation = math.sqrt(math.fsum((v - mean) ** 2 for v in speeds) / (len(speeds) - 1))
    shape = (deviation / mean) ** -1.086
    output = math.fsum(kw for _, kw in samples) / len(speeds)
    site: dict[str, Any] = {
        "weibull_shape": shape,
        "weibull_scale": mean / math.gamma(1 + 1 / shape),
        "idle": sum(kw == 0 for _, kw in samples) / len(speeds),
        "capacity_factor": output / max(POWERS),
        "mwh_a_year": output * 8760 / 1000,
    }
    yield station, site


job = (
    Job("wind yield")
    .map(readings)
    .reduce(assess)
    .top(100, by=lambda station, site: (site["mwh_a_year"], station))
)
