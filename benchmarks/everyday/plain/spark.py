"""PySpark's RDDs, with combining before the shuffle wherever the job has a combiner or a fold."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.contenders.peers import timed_spark
from benchmarks.everyday.plain.sources import Files, Listed
from benchmarks.everyday.plain.steps import Accumulate, Each, Group, Join, Sort, Step, Top, as_line
from benchmarks.jobs import RDD, Pairs, SparkContext
from benchmarks.reading import CORES, spark_lines

_context: SparkContext = None


@dataclass
class Held:
    rdd: RDD
    used: bool = False

    def use(self) -> RDD:
        """Only what turns out to be read again is worth caching."""
        if self.used:
            self.rdd.cache()
        self.used = True
        return self.rdd


@contextmanager
def started(figures: dict[str, float]) -> Iterator[None]:
    global _context
    with timed_spark(figures) as _context:
        yield


def _read(source: Files | Listed | Held) -> RDD:
    if isinstance(source, Held):
        return source.use()
    if isinstance(source, Listed):
        return _context.parallelize(source.items, CORES)
    first, *others = (
        spark_lines(_context, name).mapPartitions(partial(source.records, name))
        for name in source.names
    )
    return _context.union([first, *others]) if others else first


def _by_key(rdd: RDD, step: Group | Accumulate) -> RDD:
    parts = 1 if step.alone else None
    if isinstance(step, Accumulate):
        of, add, merge = step.aggregate.of, step.aggregate.add, step.aggregate.merge
        if add is merge:
            return rdd.reduceByKey(merge, parts)
        return rdd.combineByKey(lambda value: of([value]), add, merge, parts)
    if step.combiner is None:
        return rdd.groupByKey(parts).mapValues(list)
    # A combiner wants its key, which combineByKey does not pass on.
    return rdd.mapPartitions(step.to_send).reduceByKey(step.merge, parts)


def _through(rdd: RDD, steps: Iterable[Step]) -> RDD:
    for step in steps:
        if isinstance(step, Each):
            rdd = rdd.mapPartitions(step.apply)
        elif isinstance(step, Sort):
            # sortBy runs its input three times: to count it, to sample it and to sort it.
            rdd = rdd.cache().sortBy(step.by, ascending=not step.reverse)
        elif isinstance(step, Top):
            rdd = _context.parallelize(rdd.top(step.n, step.by), 1)
        elif isinstance(step, Join):
            rdd = (rdd.join if step.how == "inner" else rdd.leftOuterJoin)(_read(step.other))
        else:
            rdd = _by_key(rdd, step).mapPartitions(step.finish)
    return rdd


def run(source: Any, steps: Iterable[Step]) -> Held:
    return Held(_through(_read(source), steps))


def save(source: Any, steps: Iterable[Step], path: str) -> None:
    _through(_read(source), steps).map(as_line).saveAsTextFile(path)


def collect(held: Held) -> Pairs:
    pairs: Pairs = held.use().collect()
    return pairs
