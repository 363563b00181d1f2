"""Profile a CSV file: for each column, its gaps, its range and its commonest values."""

from collections import Counter
from typing import Any

from benchmarks.everyday.api import Fold, Job, Pairs, read_csv

source = read_csv


def cells(path: str, row: dict[str, str]) -> Pairs:
    for column, value in row.items():
        yield column, value.strip()


def tally(seen: Counter[str], value: str) -> Counter[str]:
    seen[value] += 1
    return seen


def describe(seen: Counter[str]) -> dict[str, Any]:
    present = {value: n for value, n in seen.items() if value}
    profile: dict[str, Any] = {
        "missing": seen[""],
        "distinct": len(present),
        "commonest": sorted(present.items(), key=lambda item: (-item[1], item[0]))[:3],
    }
    try:
        numbers = [float(value) for value in present]
    except ValueError:
        profile.update(type="text", min=min(present), max=max(present))
    else:
        profile.update(type="number", min=min(numbers), max=max(numbers))
    return profile


job = Job("profile").map(cells).fold(Fold(Counter, tally, lambda a, b: a + b, describe))
