"""How often each station's air is near its dew point and still, by season and part of the day."""

import math
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

SEASONS = ["winter", "spring", "summer", "autumn"]
PARTS_OF_DAY = ["night", "morning", "afternoon", "evening"]


def dew_point(celsius: float, humidity: float) -> float:
    """The Magnus formula."""
    gamma = math.log(humidity / 100) + 17.62 * celsius / (243.12 + celsius)
    return 243.12 * gamma / (17.62 - gamma)


class MRFogRisk(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--spread", type=float, default=2.5, help="degrees over dew point")
        self.add_passthru_arg("--wind", type=float, default=3.0, help="most wind that fog survives")

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper, combiner=self.combiner_tally, reducer=self.reducer_tally),
            MRStep(reducer=self.reducer_station),
        ]

    def mapper(self, _: None, line: str) -> Pairs:
        try:
            station, time, temperature, humidity, wind, quality = line.split(",")
            celsius = float(temperature)
        except ValueError:
            self.increment_counter("readings", "unreadable")
            return
        if quality != "ok" or celsius == -9999:
            return
        spread = celsius - dew_point(celsius, int(humidity))
        foggy = spread < self.options.spread and float(wind) <= self.options.wind
        season = SEASONS[int(time[5:7]) % 12 // 3]
        part = PARTS_OF_DAY[int(time[11:13]) // 6]
        yield (station, season, part), (1, int(foggy), int(foggy and celsius < 0))

    def combiner_tally(self, key: Any, tallies: Any) -> Pairs:
        yield key, [sum(column) for column in zip(*tallies)]

    def reducer_tally(self, key: Any, tallies: Any) -> Pairs:
        station, season, part = key
        readings, foggy, freezing = (sum(column) for column in zip(*tallies))
        yield station, (f"{season} {part}", foggy / readings, freezing)

    def reducer_station(self, station: str, values: Any) -> Pairs:
        periods = sorted(values)
        risks = {name: risk for name, risk, _ in periods}
        worst = max(risks, key=lambda name: risks[name])
        freezing = sum(n for _, _, n in periods)
        yield station, {"worst": worst, "freezing_fog": freezing, "risk": risks}
