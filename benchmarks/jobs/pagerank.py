"""PageRank, until the ranks move by less than a thousandth on average."""

from __future__ import annotations

from operator import add
from typing import Any

from benchmarks.jobs import RDD, Pairs, SparkContext
from benchmarks.reading import CORES, lines, spark_lines

FLOATS = True
DAMPING = 0.85
TOLERANCE = 1e-3


def parse(line: str) -> tuple[int, list[int]]:
    page, *targets = map(int, line.split())
    return page, targets


def damp(total: float) -> float:
    return 1 - DAMPING + DAMPING * total


def loop(path: str) -> Pairs:
    links = dict(map(parse, lines(path)))
    ranks = dict.fromkeys(links, 1.0)
    while True:
        totals = dict.fromkeys(links, 0.0)
        for page, targets in links.items():
            share = ranks[page] / len(targets)
            for target in targets:
                totals[target] += share
        earlier, ranks = ranks, {page: damp(total) for page, total in totals.items()}
        if sum(abs(ranks[page] - earlier[page]) for page in links) / len(links) < TOLERANCE:
            return ranks.items()


def shares(page: int, joined: tuple[list[int], float]) -> Pairs:
    targets, rank = joined
    share = rank / len(targets)
    return [(target, share) for target in targets]


def run(path: str, output: str, **options: Any) -> None:
    from daskmr import Job, agg

    links = Job().map(lambda _, line: [parse(line)]).run(path, **options)
    ranks = Job().map(lambda page, _: [(page, 1.0)]).run(links, **options)
    while True:
        totals = Job().join(ranks).map(shares).fold(agg.sum)
        earlier = ranks
        ranks = totals.map(lambda page, total: [(page, damp(total))]).run(links, **options)
        moves = Job().join(earlier).map(lambda _, both: [("moved", abs(both[0] - both[1]))])
        if moves.fold(agg.mean).run(ranks, **options).to_dict()["moved"] < TOLERANCE:
            break
    Job().map(lambda page, rank: [(page, rank)]).run(ranks, output=output, **options)


def spark(context: SparkContext, path: str) -> RDD:
    # Both sides of every join are cached and partitioned alike, so only the shares are shuffled.
    links = spark_lines(context, path).map(parse).partitionBy(CORES).cache()
    ranks = links.mapValues(lambda _: 1.0)
    while True:
        sent = links.join(ranks, CORES).flatMap(lambda pair: shares(*pair))
        earlier, ranks = ranks, sent.reduceByKey(add, CORES).mapValues(damp).cache()
        moves = ranks.join(earlier, CORES).values().map(lambda both: abs(both[0] - both[1]))
        if moves.mean() < TOLERANCE:
            return ranks
