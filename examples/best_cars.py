"""Which country makes the best cars: JSON lines in from one open file, and out to another."""

import json
import sys
from typing import Any, TextIO

from daskmr import emit, process
from daskmr.pipeline import Pipeline

Totals = dict[str, float]


def by_country(car: dict[str, Any]) -> None:
    mean = car["score"] / car["votes"]
    emit(car["country"], score=car["score"], votes=car["votes"], means=mean, cars=1)


def add_up(country: str, parts: list[Totals]) -> Totals:
    return {field: sum(part[field] for part in parts) for field in parts[0]}


def averages(country: str, totals: Totals) -> Totals:
    """Average once with every vote counting alike, and once with every car counting alike."""
    return {
        "cars": totals["cars"],
        "by_vote": totals["score"] / totals["votes"],
        "by_car": totals["means"] / totals["cars"],
    }


def rate_countries(cars: TextIO, out: TextIO) -> Pipeline:
    with process() as p:
        p.seed(lambda: json.loads(line) if (line := cars.readline()) else None)
        p.map(by_country)
        p.combine(add_up)
        p.reduce(add_up)
        p.translate(averages)
        p.dump(lambda country, row: print(json.dumps({"country": country, **row}), file=out))
    return p


if __name__ == "__main__":
    import sample_data

    with (
        sample_data.arguments_or("cars.jsonl", sample_data.cars) as [path],
        open(path, encoding="utf-8") as file,
    ):
        rate_countries(file, sys.stdout)
