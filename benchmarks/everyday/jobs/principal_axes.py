"""Principal component analysis, and a heat map of the points along the first two components."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.everyday.api import Fold, Job, Pairs, agg

DIMENSIONS = 4
BIN_WIDTH = 5


@dataclass
class Moments:
    n: int = 0
    total: Any = field(default_factory=lambda: np.zeros(DIMENSIONS))
    products: Any = field(default_factory=lambda: np.zeros((DIMENSIONS, DIMENSIONS)))


def add(moments: Moments, point: Any) -> Moments:
    moments.n += 1
    moments.total += point
    moments.products += np.outer(point, point)
    return moments


def merge(one: Moments, other: Moments) -> Moments:
    return Moments(one.n + other.n, one.total + other.total, one.products + other.products)


def parse(_: str, line: str) -> Pairs:
    yield "points", np.array([float(x) for x in line.split(",")[1:]])


def run(path: str, output: str, **options: Any) -> None:
    summary = Job("covariance").map(parse).fold(Fold(Moments, add, merge))
    moments = summary.run(path, **options).to_dict()["points"]
    mean = moments.total / moments.n
    covariance = moments.products / moments.n - np.outer(mean, mean)
    vectors = np.linalg.eigh(covariance)[1]
    axes = vectors[:, ::-1][:, :2]
    # The sign of an eigenvector is arbitrary, so each is made to start with a positive number.
    axes = axes * np.sign(axes[0])

    def project(_: str, point: Any) -> Pairs:
        x, y = (point - mean) @ axes
        yield (math.floor(x / BIN_WIDTH), math.floor(y / BIN_WIDTH)), 1

    Job("heat map").map(parse).map(project).fold(agg.sum).run(path, output=output, **options)
