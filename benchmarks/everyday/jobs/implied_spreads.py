"""Estimate each share's bid-ask spread from its trades alone, hour by hour, in two ways."""

import math
import statistics
from itertools import pairwise
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

HOUR_MS = 3_600_000
MIN_TRADES = 30


class MRImpliedSpreads(MRJob):
    SORT_VALUES = True

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_trades, reducer=self.reducer_hour),
            MRStep(reducer=self.reducer_symbol),
        ]

    def mapper_trades(self, _: None, line: str) -> Pairs:
        millis, symbol, price, _shares, side = line.split(",")
        yield (symbol, int(millis) // HOUR_MS), (int(millis), float(price), side)

    def reducer_hour(self, key: Any, values: Any) -> Pairs:
        symbol, hour = key
        trades = list(values)
        if len(trades) < MIN_TRADES:
            self.increment_counter("hours", "too few trades")
            return
        changes, bounces = [], []
        for (_, before, last_side), (_, after, side) in pairwise(trades):
            change = math.log(after / before) * 10_000  # basis points
            changes.append(change)
            if side != last_side:
                bounces.append(abs(change))
        # Roll's estimate: prices that bounce between bid and ask undo their last change.
        covariance = statistics.covariance(changes[:-1], changes[1:])
        roll = 2 * math.sqrt(-covariance) if covariance < 0 else 0.0
        bounce = statistics.median(bounces) if bounces else 0.0
        yield symbol, (hour, len(trades), roll, bounce)

    def reducer_symbol(self, symbol: str, values: Any) -> Pairs:
        hours, trades, rolls, bounces = zip(*values)
        summary = {
            "hours": len(hours),
            "roll_bps": sum(n * x for n, x in zip(trades, rolls)) / sum(trades),
            "bounce_bps": sum(n * x for n, x in zip(trades, bounces)) / sum(trades),
            "widest_hour": hours[rolls.index(max(rolls))] % 24,
        }
        yield symbol, summary
