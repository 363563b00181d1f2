"""Choose the number of clusters: fit each on a sample, and score it on all the points."""

import math
from itertools import islice
from typing import Any

import numpy as np

from benchmarks.everyday.api import Job, Pairs, agg

CANDIDATES = (4, 6, 8, 10)
SAMPLE = 2_000


def fit(sample: Any, k: int) -> list[list[float]]:
    centres = sample[:k].copy()
    for _ in range(15):
        labels = np.linalg.norm(sample[:, None] - centres, axis=2).argmin(axis=1)
        for label in np.unique(labels):
            centres[label] = sample[labels == label].mean(axis=0)
    return [centre.tolist() for centre in centres]


def per_model(k: int, clusters: Any) -> Pairs:
    sizes = [cluster["points"] for cluster in clusters]
    summary = {
        "silhouette": sum(c["points"] * c["silhouette"] for c in clusters) / sum(sizes),
        "weakest_cluster": min(c["silhouette"] for c in clusters),
        "sizes": sorted(sizes, reverse=True),
    }
    yield k, summary


def run(path: str, output: str, **options: Any) -> None:
    with open(path) as file:
        sample = np.loadtxt(islice(file, SAMPLE), delimiter=",")[:, 1:]
    models = {k: fit(sample, k) for k in CANDIDATES}

    def score(path: str, line: str) -> Pairs:
        """The simplified silhouette, which measures to centres and not to other points."""
        _, *point = map(float, line.split(","))
        for k, centres in models.items():
            distances = [math.dist(point, centre) for centre in centres]
            own, rival = sorted(distances)[:2]
            yield (k, distances.index(own)), (rival - own) / rival

    job = (
        Job("silhouettes")
        .map(score)
        .fold({"points": agg.count, "silhouette": agg.mean})
        .map(lambda key, cluster: [(key[0], cluster)])
        .reduce(per_model)
    )
    job.run(path, output=output, **options)
