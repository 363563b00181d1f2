"""Soft clustering: fit a mixture of Gaussians by EM, and list the points that it explains worst."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

from benchmarks.everyday.api import Job, Pairs

COMPONENTS = 5
ROUNDS = 2
ORDERED = True


@dataclass
class Gaussian:
    weight: float
    means: list[float]
    variances: list[float]

    def density(self, point: list[float]) -> float:
        p = self.weight
        for x, mean, variance in zip(point, self.means, self.variances):
            p *= math.exp(-((x - mean) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)
        return p


def parse(line: str) -> tuple[str, list[float]]:
    name, *coordinates = line.split(",")
    return name, [float(x) for x in coordinates]


def add_up(component: int, statistics: Any) -> Pairs:
    yield component, [sum(column) for column in zip(*statistics)]


def improve(path: str, model: list[Gaussian], **options: Any) -> list[Gaussian]:
    def expect(path: str, line: str) -> Pairs:
        _, point = parse(line)
        densities = [gaussian.density(point) for gaussian in model]
        total = sum(densities)
        for component, density in enumerate(densities):
            share = density / total
            yield component, [share, *(share * x for x in point), *(share * x * x for x in point)]

    job = Job("EM").map(expect).combine(add_up).reduce(add_up)
    totals = job.run(path, **options).to_dict()
    points = sum(row[0] for row in totals.values())
    dimensions = len(model[0].means)
    better = []
    for _, (mass, *sums) in sorted(totals.items()):
        means = [s / mass for s in sums[:dimensions]]
        variances = [s / mass - mean**2 + 1e-3 for s, mean in zip(sums[dimensions:], means)]
        better.append(Gaussian(mass / points, means, variances))
    return better


def run(path: str, output: str, **options: Any) -> None:
    with open(path) as file:
        seeds = [parse(line)[1] for line in islice(file, COMPONENTS)]
    model = [Gaussian(1 / COMPONENTS, seed, [400.0] * len(seed)) for seed in seeds]
    for _ in range(ROUNDS):
        model = improve(path, model, **options)

    def surprise(path: str, line: str) -> Pairs:
        name, point = parse(line)
        likelihood = sum(gaussian.density(point) for gaussian in model)
        yield name, -math.log(max(likelihood, 1e-300))

    Job("outliers").map(surprise).top(100).run(path, output=output, **options)
