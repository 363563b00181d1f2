"""Each share's beta: the slope of its returns by the minute on those of the whole market."""

import math
import statistics
from itertools import pairwise
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRMarketBetas(MRJob):
    def mapper_trades(self, _: None, line: str) -> Pairs:
        millis, symbol, price, shares, _side = line.split(",")
        cents = round(float(price) * 100)
        yield (symbol, int(millis) // 60_000), (cents * int(shares), int(shares))

    def combiner_trades(self, key: Any, trades: Any) -> Pairs:
        amounts, volumes = zip(*trades)
        yield key, (sum(amounts), sum(volumes))

    def reducer_prices(self, key: Any, trades: Any) -> Pairs:
        symbol, minute = key
        amounts, volumes = zip(*trades)
        yield symbol, (minute, sum(amounts) / sum(volumes))

    def reducer_returns(self, symbol: str, prices: Any) -> Pairs:
        for (before, old), (minute, new) in pairwise(sorted(prices)):
            if minute == before + 1:
                yield minute, (symbol, math.log(new / old))

    def reducer_market(self, minute: int, values: Any) -> Pairs:
        returns = dict(values)
        market = statistics.fmean(returns.values())
        for symbol, change in returns.items():
            yield symbol, (market, change)

    def reducer_beta(self, symbol: str, values: Any) -> Pairs:
        points = sorted(values)
        if len(points) < 5:
            return
        market, own = zip(*points)
        fit = statistics.linear_regression(market, own)
        yield symbol, {"beta": fit.slope, "risk": statistics.stdev(own), "minutes": len(points)}

    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper=self.mapper_trades,
                combiner=self.combiner_trades,
                reducer=self.reducer_prices,
            ),
            MRStep(reducer=self.reducer_returns),
            MRStep(reducer=self.reducer_market),
            MRStep(reducer=self.reducer_beta),
        ]
